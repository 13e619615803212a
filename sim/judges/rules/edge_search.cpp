#include "sim/judges/rules/edge_search.hpp"

#include <algorithm>

namespace shardsim::internal::rules {
namespace {

bool must_answer(const Site& site, bool answer) {
  // Every size that is tried in any case is short of a cut, or as short as the op allows.
  return site.kind != EdgeKind::Bend && (answer || site.cut.empty());
}

bool has_answers(const Site& site, const Reading& reading) {
  const auto has = [&](bool answer) { return !must_answer(site, answer) || reading.answers(site.kind, answer); };
  return has(true) && has(false);
}

bool can_be_solved(const Site& site) { return site.kind != EdgeKind::Logic && site.cut.empty(); }

/// The samples with the most ordinary values come first.
std::vector<double> tamest_first(const LineScan& scan) {
  std::vector<double> ts;
  for (const auto& sample : scan.samples()) ts.push_back(sample.first);
  std::ranges::stable_sort(ts, {}, [](double t) { return t == 0 ? 8 : std::abs(std::log2(std::abs(t))); });
  return ts;
}

void add_sample(Approach& on_line, const Meeting& meeting, const Lead& lead, int direction) {
  on_line.is_moved = on_line.is_moved || (on_line.lines > 0 && meeting.rise_over(on_line.meeting) != 0);
  if (on_line.lines > 0 && !gains(meeting, on_line.meeting, direction)) return;
  on_line.meeting = meeting;
  on_line.lead = lead;
  on_line.lines = 1;
}

void add_line(Approach& best, const Approach& on_line, int direction) {
  if (on_line.lines == 0) return;
  if (best.lines == 0 || gains(on_line.meeting, best.meeting, direction)) {
    best = on_line;
  } else if (!gains(best.meeting, on_line.meeting, direction)) {
    // A line that only starts there would go no further at a larger size.
    const int lines = best.lines + 1;
    if (on_line.is_moved && !best.is_moved) best = on_line;
    best.lines = lines;
  }
}

}  // namespace

bool gains(const Meeting& after, const Meeting& before, int direction) {
  return direction * after.rise_over(before) > 0x1p-40 * std::min(std::abs(after.subject), std::abs(after.bound));
}

bool EdgeSearch::lacks_answer(size_t site) const {
  return site < records_.size() && records_[site].seen.is_present && !has_answers(sites()[site], records_[site].seen);
}

bool EdgeSearch::lacks_any_answer() const {
  for (size_t site = 0; site < records_.size(); ++site) {
    if (lacks_answer(site) && sites()[site].cut.empty()) return true;
  }
  return false;
}

int EdgeSearch::direction_to_go(size_t site) const {
  const Reading& seen = records_[site].seen;
  if (seen.is_above()) return seen.is_below() ? 0 : -1;
  return !seen.is_below() && sites()[site].kind == EdgeKind::Under ? -1 : 1;
}

bool EdgeSearch::is_done(const Visit& visit) const {
  for (size_t site = 0; site < sites().size(); ++site) {
    if (!sites()[site].cut.empty()) continue;
    if (!has_answers(sites()[site], reading_at(visit.shown, site))) return false;
    if (can_be_solved(sites()[site]) && (site >= visit.is_solved.size() || !visit.is_solved[site])) return false;
  }
  return true;
}

void EdgeSearch::explore(const std::shared_ptr<const SizeCase>& size_case) {
  usual_ = std::make_shared<const Point>(usual_point(problem_, trial_op_, *size_case));
  watch_.observe(*size_case, *usual_);
  if (sites().empty() && !problem_.is_made_of_calls()) return;
  Visit visit{size_case};
  const size_t inputs = problem_.inputs.size();
  const LineMaker from_usual(problem_, usual_, *usual_);
  // An edge may lie behind any of the inputs, and a rule may break on only one of those.
  for (size_t input = 0; input < inputs; ++input) search_line(visit, from_usual.level(input), true);

  const auto try_line = [&](const auto& make_line) {
    if (!is_done(visit)) search_line(visit, make_line(), false);
  };
  try_line([&] { return from_usual.scaled(); });
  try_line([&] { return from_usual.ramp(); });
  if (inputs > 1) try_line([&] { return from_usual.all_level(); });
  for (size_t input = 0; input < inputs; ++input) try_line([&] { return from_usual.lone(input, 0); });
  for (int style = 1; style < usual_styles && inputs > 1 && lacks_any_answer(); ++style) {
    const LineMaker from_styled(problem_, usual_, styled_point(problem_, *size_case, style));
    for (size_t input = 0; input < inputs; ++input) try_line([&] { return from_styled.level(input); });
  }
  chain(visit);
  for (size_t site = 0; site < records_.size(); ++site) descend(visit, site);
  first_leads_ = visit.leads.points;
  finish(std::move(visit));
}

void EdgeSearch::revisit(const std::shared_ptr<const SizeCase>& size_case, const Lead* also) {
  Visit visit{size_case};
  if (size_case->elements() > most_cheap_elements && also != nullptr) {
    for (size_t site = 0; site < records_.size(); ++site) {
      visit.is_wanted.push_back(!has_answers(sites()[site], reading_at(small_sizes_showed_, site)));
    }
  }
  std::vector<Lead> leads = first_leads_;
  if (also != nullptr) leads.insert(leads.begin(), *also);
  while (!leads.empty()) {
    LineScan scan(problem_, watch_, *size_case, leads.front().line);
    if (!visit.is_wanted.empty()) {
      scan.sample(leads.front().t);
      solve_all(visit, scan, true);
      note(visit, scan);
      if (!needs_more_values(visit)) break;
    }
    scan.sample_near();
    for (const Lead& lead : leads) {
      if (lead.line != scan.line()) continue;
      // A sum or a mean moves a root with the size.
      const double octave = std::copysign(power_near(lead.t), lead.t);
      for (const double t : {lead.t, octave * 0x1p-10, octave * 0x1p10}) {
        if (t == lead.t || tier_of(t) != Tier::Near) scan.sample(t);
      }
    }
    solve_all(visit, scan, true);
    note(visit, scan);
    std::erase_if(leads, [&](const Lead& lead) { return lead.line == scan.line(); });
  }
  finish(std::move(visit));
}

/// At a costly size, an edge that only positions meet needs one sample.
bool EdgeSearch::needs_more_values(const Visit& visit) const {
  for (size_t site = 0; site < visit.is_wanted.size(); ++site) {
    if (!visit.is_wanted[site]) continue;
    const Reading shown = reading_at(visit.shown, site);
    const bool is_solved = site < visit.is_solved.size() && visit.is_solved[site];
    const bool lacks_logic = sites()[site].kind == EdgeKind::Logic && !has_answers(sites()[site], shown);
    if (lacks_logic || (records_[site].follows_values && !is_solved)) return true;
  }
  return false;
}

void EdgeSearch::search_line(Visit& visit, const LinePtr& line, bool keeps_every_root) {
  LineScan scan(problem_, watch_, *visit.size_case, line);
  scan.sample_near();
  solve_all(visit, scan, keeps_every_root);
  // In a composition, one input's way to an edge may be scaled as another's is not.
  if (!is_done(visit) || (keeps_every_root && problem_.is_made_of_calls())) {
    scan.sample_far();
    solve_all(visit, scan, keeps_every_root);
    const size_t known = scan.samples().size();
    for (size_t site = 0; site < sites().size(); ++site) {
      const Reading shown = reading_at(visit.shown, site);
      if (!shown.is_present || !can_be_solved(sites()[site]) || has_answers(sites()[site], shown)) continue;
      scan.climb(site, shown.is_above() ? -1 : 1);
    }
    if (scan.samples().size() > known) solve_all(visit, scan, keeps_every_root);
  }
  note(visit, scan);
}

void EdgeSearch::solve_all(Visit& visit, LineScan& scan, bool keeps_every_root) {
  const auto is_wanted = [&](size_t site) { return site >= visit.is_wanted.size() || visit.is_wanted[site]; };
  for (size_t site = 0; site < sites().size(); ++site) {
    if (!can_be_solved(sites()[site]) || !is_wanted(site)) continue;
    const std::vector<double> found = scan.solve(site);
    visit.is_solved.resize(sites().size());
    if (found.empty() || (visit.is_solved[site] && !keeps_every_root)) continue;
    for (const double t : found) keep(visit, scan, t);
    visit.is_solved[site] = true;
  }
  for (const double t : tamest_first(scan)) {
    const Readings& readings = scan.samples().at(t);
    for (size_t site = 0; site < readings.size(); ++site) {
      const auto is_new = [&](bool answer) {
        const EdgeKind kind = sites()[site].kind;
        return must_answer(sites()[site], answer) && readings[site].answers(kind, answer) &&
               !reading_at(visit.shown, site).answers(kind, answer);
      };
      if (is_wanted(site) && (is_new(true) || is_new(false))) keep(visit, scan, t);
    }
  }
}

void EdgeSearch::keep(Visit& visit, LineScan& scan, double t) {
  std::vector<Lead>& leads = visit.leads.points;
  const auto is_it = [&](const Lead& lead) { return lead.line == scan.line() && lead.t == t; };
  const Readings* const readings = scan.sample(t);
  if (readings == nullptr || std::ranges::any_of(leads, is_it)) return;
  leads.push_back({scan.line(), t});
  visit.shown.resize(sites().size());
  for (size_t site = 0; site < readings->size(); ++site) visit.shown[site].add((*readings)[site]);
}

void EdgeSearch::note(const Visit& visit, const LineScan& scan) {
  records_.resize(sites().size());
  const std::vector<double> ts = tamest_first(scan);
  for (size_t site = 0; site < records_.size(); ++site) {
    SiteRecord& record = records_[site];
    Approach lowest{.size_case = visit.size_case};
    Approach highest = lowest;
    for (const double t : ts) {
      const Reading reading = reading_at(scan.samples().at(t), site);
      if (!reading.is_present) continue;
      record.seen.add(reading);
      for (auto tier = static_cast<size_t>(tier_of(t)); tier < record.seen_within.size(); ++tier) {
        record.seen_within[tier].add(reading);
      }
      add_sample(lowest, reading.lowest, {scan.line(), t}, -1);
      add_sample(highest, reading.highest, {scan.line(), t}, 1);
    }
    record.follows_values = record.follows_values || lowest.is_moved || highest.is_moved;
    add_line(record.lowest, lowest, -1);
    add_line(record.highest, highest, 1);
  }
}

/// For an answer that needs several inputs at once, this keeps one at a lead and solves for another.
void EdgeSearch::chain(Visit& visit) {
  constexpr int most_leads = 16;
  std::vector<bool> is_used;
  for (int count = 0; count < most_leads && problem_.inputs.size() > 1 && lacks_any_answer(); ++count) {
    // The latest lead has come furthest into the op.
    is_used.resize(visit.leads.points.size());
    const auto unused = std::find(is_used.rbegin(), is_used.rend(), false);
    if (unused == is_used.rend()) return;
    *unused = true;
    const Lead lead = visit.leads.points[is_used.rend() - unused - 1];
    const LineMaker from_lead(problem_, usual_, point_on(lead, problem_, *visit.size_case));
    for (size_t input = 0; input < problem_.inputs.size() && lacks_any_answer(); ++input) {
      if (lead.line->direction[input].empty()) search_line(visit, from_lead.level(input), false);
    }
  }
}

/// For an answer that needs each element at a value of its own, this moves one after another.
void EdgeSearch::descend(Visit& visit, size_t site) {
  constexpr int sweeps = 3;
  constexpr size_t most_elements = 32;
  const auto can_go_on = [&] { return lacks_answer(site) && can_be_solved(sites()[site]) && direction_to_go(site); };
  if (!can_go_on()) return;
  const int direction = direction_to_go(site);
  const auto best = [&]() -> const Approach& { return records_[site].approach(direction); };
  // What several lines end at is a bound of the op's own.
  if (best().lines > 1 || best().meeting.margin() == 0 || tier_of(best().lead.t) != Tier::Near) return;
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    const double gap = std::abs(best().meeting.margin());
    for (size_t input = 0; input < usual_->size(); ++input) {
      for (size_t element = 0; element < std::min((*usual_)[input].size(), most_elements) && can_go_on(); ++element) {
        const LineMaker from_best(problem_, usual_, point_on(best().lead, problem_, *visit.size_case));
        search_line(visit, from_best.lone(input, element), false);
      }
    }
    records_[site].is_still_closing = std::abs(best().meeting.margin()) < gap * 7 / 8;
    if (!records_[site].is_still_closing) return;
  }
}

void EdgeSearch::finish(Visit visit) {
  if (visit.is_wanted.empty()) {
    small_sizes_showed_.resize(sites().size());
    for (size_t site = 0; site < visit.shown.size(); ++site) small_sizes_showed_[site].add(visit.shown[site]);
  }
  if (visit.leads.points.empty()) return;
  steered_.push_back(with_leads(*visit.size_case, std::make_shared<const Leads>(std::move(visit.leads))));
}

}  // namespace shardsim::internal::rules
