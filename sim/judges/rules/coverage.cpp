#include "sim/judges/rules/coverage.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "sim/judges/rules/edge_search.hpp"
#include "sim/judges/rules/trial.hpp"

namespace shardsim::internal::rules {
namespace {

using SizeCasePtr = std::shared_ptr<const SizeCase>;

/// Small sizes with even, uneven and empty shards, each on the next mesh.
SizeCases starting_sizes(const RuleProblem& problem, const SizeCases& planned) {
  constexpr double handy_elements = 24;
  constexpr std::array<bool (*)(int64_t, int64_t), 3> kinds{
      [](int64_t size, int64_t ranks) { return size % ranks == 0; },
      [](int64_t size, int64_t ranks) { return size % ranks != 0 && size > ranks; },
      [](int64_t size, int64_t ranks) { return size < ranks; }};
  SizeCases chosen;
  for (size_t kind = 0; kind < kinds.size(); ++kind) {
    const Dims& mesh = problem.meshes[kind * (problem.meshes.size() - 1) / 2];
    const SizeCasePtr best = std::ranges::max(planned, {}, [&](const SizeCasePtr& one) {
      const auto fitting = std::ranges::count_if(one->sizes, [&](int64_t n) { return kinds[kind](n, one->ranks()); });
      const double elements = static_cast<double>(one->elements() + 1) / static_cast<double>(one->inputs.size());
      return std::tuple(one->mesh == mesh, fitting, -std::abs(std::log(elements / handy_elements)));
    });
    if (std::ranges::count(chosen, best) == 0) chosen.push_back(best);
  }
  return chosen;
}

/// What a margin gains as a size is doubled again and again.
class Trend {
 public:
  void add(double gain, const Meeting& meeting) {
    is_slowing_ = gain < last_gain_ * 3 / 4;
    const bool stays_short =
        is_slowing_ && gain * gain / (last_gain_ - gain) <= std::abs(meeting.margin()) * (1 + 0x1p-30);
    short_runs_ = stays_short ? short_runs_ + 1 : 0;
    last_gain_ = gain;
  }

  /// Whether gains that go on shrinking as they have would never pass the edge.
  bool has_levelled_off() const { return short_runs_ > 2; }
  /// Whether it is a share of a whole, such as 1 / n, which comes ever nearer to zero and stays on its side.
  bool fades_to_zero(const Meeting& meeting) const {
    return meeting.bound == 0 && (is_slowing_ || meeting.subject == 0);
  }

 private:
  double last_gain_ = 0;
  bool is_slowing_ = false;
  int short_runs_ = 0;
};

class CoverageSearch {
 public:
  CoverageSearch(const RuleProblem& problem, const TrialOp& trial_op)
      : problem_(problem), trial_op_(trial_op), search_(problem, trial_op) {}

  Coverage run(const SizeCases& planned) {
    const SizeCases starts = starting_sizes(problem_, planned);
    search_.explore(starts.front());
    for (size_t i = 1; i < starts.size(); ++i) search_.revisit(starts[i]);
    longest_ = starts.front()->sizes;
    for (size_t site = 0; site < search_.records().size(); ++site) {
      if (search_.lacks_answer(site) && search_.direction_to_go(site) != 0) lengthen_for(site);
    }
    const std::string* first_unanswered = nullptr;
    bool follows_values = std::ranges::count(problem_.inputs, DType::Bool, &RuleInput::dtype) > 0;
    for (size_t site = 0; site < search_.records().size(); ++site) {
      follows_values = follows_values || search_.records()[site].follows_values;
      if (!search_.lacks_answer(site)) continue;
      const Site& about = search_.sites()[site];
      const bool follows_unanswered = first_unanswered != nullptr && *first_unanswered != about.place;
      // What keeps one question from an answer keeps those that are made of it from theirs. And one that only
      // positions decide has given every answer that it has.
      if (about.kind == EdgeKind::Logic && (follows_unanswered || !follows_values)) continue;
      if (const std::string reason = why_unreached(site); !reason.empty()) add_gap(site, reason);
      if (first_unanswered == nullptr) first_unanswered = &about.place;
    }
    return {search_.take_steered(), std::move(gaps_)};
  }

 private:
  using Sizes = std::vector<int64_t>;

  SizeCasePtr case_if_allowed(const Dims& mesh, const Sizes& sizes) const {
    try {
      return make_size_case(problem_, mesh, sizes);
    } catch (const Refusal&) {
      return nullptr;
    }
  }

  void lengthen_for(size_t site) {
    const int direction = search_.direction_to_go(site);
    const Approach start = search_.records()[site].approach(direction);
    if (search_.sites()[site].kind == EdgeKind::Logic) {
      // Its parts may each have needed another size to be long.
      const SizeCasePtr all_long = lengthened_ > 1 ? case_if_allowed(start.size_case->mesh, longest_) : nullptr;
      if (all_long) search_.revisit(all_long, &start.lead);
      return;
    }
    std::vector<size_t> names(longest_.size());
    std::iota(names.begin(), names.end(), 0);
    // Each name that brings the edge nearer may be the one that a rule shards.
    for (const size_t name : names) lengthen(site, direction, start, {name});
    if (names.size() > 1 && search_.lacks_answer(site)) lengthen(site, direction, start, names);
  }

  /// How far the site's margin goes at a size, from `lead`, from the two ends of its line, and from elements in order.
  std::optional<std::pair<Meeting, Lead>> reach(size_t site, int direction, const SizeCase& size_case,
                                                const Lead& lead) {
    std::optional<std::pair<Meeting, Lead>> best;
    const bool follows_values = search_.records()[site].follows_values;
    // A line repeats itself at a larger size, so the position of its largest element would stay where it was.
    const LinePtr ramp =
        follows_values ? LineMaker(problem_, lead.line->usual, point_on(lead, problem_, size_case)).ramp() : nullptr;
    const std::array<Lead, 5> probes{{lead, {lead.line, 0x1p24}, {lead.line, -0x1p24}, {ramp, 1}, {ramp, -1}}};
    for (const Lead& probe : std::span(probes).first(follows_values ? probes.size() : 1)) {
      const std::optional<Readings> readings = search_.watch().observe(size_case, point_on(probe, problem_, size_case));
      const Reading reading = readings ? reading_at(*readings, site) : Reading{};
      if (reading.is_present && (!best || gains(reading.furthest(direction), best->first, direction))) {
        best = {reading.furthest(direction), probe};
      }
      if (best && direction * best->first.margin() > 0) break;
    }
    return best;
  }

  /// Doubles `names` for as long as that brings the site's edge nearer.
  void lengthen(size_t site, int direction, const Approach& start, const std::vector<size_t>& names) {
    const int most_idle = names.size() == 1 ? 1 : 0;
    Sizes sizes = start.size_case->sizes;
    Meeting best = start.meeting;
    bool has_gained = false;
    Trend trend;
    int idle = 0;
    for (int64_t eighths = 8; eighths > 0 && !search_.watch().is_spent();) {
      Sizes longer = sizes;
      Sizes lean(sizes.size(), 1);
      for (const size_t name : names) lean[name] = longer[name] += ceil_div(sizes[name] * eighths, 8);
      SizeCasePtr size_case = case_if_allowed(start.size_case->mesh, longer);
      if (!size_case && has_gained) size_case = case_if_allowed(start.size_case->mesh, lean);
      const auto reached = size_case ? reach(site, direction, *size_case, start.lead) : std::nullopt;
      if (!reached) {
        eighths /= 2;
        continue;
      }
      if (direction * reached->first.margin() > 0) return settle_at(site, size_case, names, reached->second);
      sizes = size_case->sizes;
      if (gains(reached->first, best, direction)) {
        const double gain = direction * reached->first.rise_over(best);
        best = reached->first;
        if (eighths == 8) trend.add(gain, best);
        if (trend.has_levelled_off()) return;
        has_gained = true;
        idle = 0;
      } else if (++idle > most_idle) {
        return;
      }
    }
    if (!has_gained || trend.fades_to_zero(best)) return;
    if (!too_long_.contains(site) || gains(best, too_long_[site], direction)) too_long_[site] = best;
  }

  /// Solves at `reached`, and at the sizes near it that give each mesh even and uneven shards.
  void settle_at(size_t site, const SizeCasePtr& reached, const std::vector<size_t>& names, const Lead& lead) {
    ++lengthened_;
    for (const size_t name : names) longest_[name] = std::max(longest_[name], reached->sizes[name]);
    const auto visit = [&](const SizeCasePtr& size_case) {
      if (!size_case || size_case->elements() > std::max(most_cheap_elements, 2 * reached->elements())) return;
      const Sizes mesh(size_case->mesh.begin(), size_case->mesh.end());
      if (visited_.insert({mesh, size_case->sizes, lead.line}).second) search_.revisit(size_case, &lead);
    };
    visit(reached);
    const size_t meshes = std::min<size_t>(problem_.meshes.size(), reached->elements() > most_cheap_elements ? 1 : 3);
    for (const Dims& mesh : std::span(problem_.meshes).first(meshes)) {
      const int64_t ranks = product(mesh);
      for (const int64_t extra : {0, 1}) {
        Sizes sizes = reached->sizes;
        for (int64_t& size : sizes) size = ceil_div(size, ranks) * ranks + extra;
        visit(case_if_allowed(mesh, sizes));
      }
    }
    if (!gives_a_trial(*reached, lead)) add_gap(site, "sizes that are long enough for it give no finite result");
  }

  bool gives_a_trial(const SizeCase& size_case, const Lead& lead) const {
    const SizeCasePtr led = with_leads(size_case, std::make_shared<const Leads>(Leads{{lead}}));
    for (int turn = 0; turn < turns_at(*led); ++turn) {
      if (Trial::draw(problem_, trial_op_, *led, {0, turn})) return true;
    }
    return false;
  }

  /// Empty for a site whose subject stops at the same bound at every scale and size, which no input then passes.
  std::string why_unreached(size_t site) {
    const Site& about = search_.sites()[site];
    const SiteRecord& record = search_.records()[site];
    const int direction = search_.direction_to_go(site);
    const Meeting& nearest = record.seen.furthest(direction);
    if (about.kind == EdgeKind::Logic) return fmt::format("no values were found that make it {}", direction > 0);
    if (direction == 0) return fmt::format("no values were found that give exactly {}", nearest.bound);
    const auto short_of = [](const Meeting& meeting, std::string_view limit) {
      return fmt::format("one side was never seen; the nearest was {:.9g} against {:.9g}, {}", meeting.subject,
                         meeting.bound, limit);
    };
    if (const auto found = too_long_.find(site); found != too_long_.end()) {
      if (about.cut.empty()) return short_of(found->second, "at the largest size that a trial may have");
      return fmt::format("\"{}\" names position {}, but a trial holds only {}", about.cut, found->second.bound,
                         found->second.subject);
    }
    if (search_.watch().is_spent() || record.is_still_closing) return short_of(nearest, "before the search ended");
    const auto gain_within = [&](Tier tier) {
      const auto outer = static_cast<size_t>(tier);
      const Meeting& before = record.seen_within[outer - 1].furthest(direction);
      const Meeting& after = record.seen_within[outer].furthest(direction);
      return record.seen_within[outer - 1].is_present && gains(after, before, direction)
                 ? direction * after.rise_over(before)
                 : 0;
    };
    const bool is_unbounded = gain_within(Tier::Farthest) > gain_within(Tier::Far) / 2;
    return is_unbounded ? short_of(nearest, "with values from 2^-200 to 2^200") : "";
  }

  void add_gap(size_t site, std::string_view reason) {
    std::string gap = fmt::format("{}: {}", search_.sites()[site].place, reason);
    if (std::ranges::count(gaps_, gap) == 0) gaps_.push_back(std::move(gap));
  }

  const RuleProblem& problem_;
  const TrialOp& trial_op_;
  EdgeSearch search_;
  /// For each name, the longest size that a site has needed, and how many have needed one.
  Sizes longest_;
  int lengthened_ = 0;
  /// The meshes and sizes, with a line, that have been solved at.
  std::set<std::tuple<Sizes, Sizes, LinePtr>> visited_;
  /// The sites that were still coming nearer at the largest size, and how near.
  std::map<size_t, Meeting> too_long_;
  std::vector<std::string> gaps_;
};

}  // namespace

Coverage cover_edges(const RuleProblem& problem, const TrialOp& trial_op, const SizeCases& planned) {
  return CoverageSearch(problem, trial_op).run(planned);
}

}  // namespace shardsim::internal::rules
