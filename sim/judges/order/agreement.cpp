#include "sim/judges/order/agreement.hpp"

#include <fmt/format.h>

#include <set>

namespace shardsim::internal {
namespace {

Dims without_ones(const Dims& shape) {
  Dims kept;
  for (const int64_t size : shape) {
    if (size != 1) kept.push_back(size);
  }
  return kept;
}

bool shapes_agree(const Dims& a, const Dims& b, ShapeRule rule) {
  if (a == b) return true;
  if (rule == ShapeRule::Equal || product(a) != product(b)) return false;
  const Dims ours = without_ones(a);
  const Dims theirs = without_ones(b);
  return ours == theirs || ours.size() == 1 || theirs.size() == 1 || product(a) == 0;
}

/// What two members disagree in; null if nothing.
const char* disagreement(const Collective& a, int rank_a, const Collective& b, int rank_b, ShapeRule rule) {
  if (&a != &b) {
    if (a.kind != b.kind) return "kind";
    if (a.groups->places != b.groups->places) return "the order of the group's ranks";
    if (a.tag != b.tag) return "tag";
    if (a.operands.size() != b.operands.size()) return "operands";
    if ((a.names_must_agree || b.names_must_agree) && a.names != b.names) return "operands";
    if (a.reduces() && (a.reduction != b.reduction || a.divisor != b.divisor)) return "reduction";
  }
  for (size_t i = 0; i < a.operands.size(); ++i) {
    if (a.operands[i].first != b.operands[i].first) return "dtype";
    if (a.equal_shapes && b.equal_shapes &&
        !shapes_agree(a.operands[i].second->on(rank_a), b.operands[i].second->on(rank_b), rule))
      return "shape";
  }
  return &a != &b && a.detail != b.detail ? "arguments" : nullptr;
}

const char* disagreement(const Message& a, int rank_a, const Message& b, int rank_b, ShapeRule rule) {
  if (a.dtype != b.dtype) return "dtype";
  if (!shapes_agree(a.shapes->on(rank_a), b.shapes->on(rank_b), rule)) return "shape";
  return a.tag != b.tag ? "tag" : nullptr;
}

}  // namespace

bool NameLinks::has(const Names& ours, const Names& theirs) const {
  const auto found = links_.find(ours);
  return found != links_.end() && found->second.contains(theirs);
}

const NameLinks::Meeting* NameLinks::add(const Names& ours, const Names& theirs, Meeting meeting) {
  links_[ours].emplace(theirs, std::move(meeting));
  std::set<Names> seen{theirs};
  std::vector<std::pair<const Names*, const Meeting*>> open{{&theirs, &links_[ours][theirs]}};
  while (!open.empty()) {
    const auto [names, earliest] = open.back();
    open.pop_back();
    if (*names == ours) return earliest;
    for (const auto& [next, met] : links_[*names]) {
      if (seen.insert(next).second)
        open.emplace_back(&next, met->front().index < (*earliest)->front().index ? &met : earliest);
    }
  }
  return nullptr;
}

bool Agreement::admits_collective(const std::vector<Arrival>& room) {
  const Arrival first = std::ranges::min(room, {}, &Arrival::rank);
  const Collective& ours = *calls_[first.index].collective();
  const auto refuse_for = [&](std::string_view what) {
    note_mismatch(fmt::format("the members of a group over {} disagree in {}", ours.groups->name, what), room);
    return false;
  };
  for (const Arrival& member : room) {
    if (const char* what = disagreement(ours, first.rank, *calls_[member.index].collective(), member.rank, shape_rule_))
      return refuse_for(what);
  }
  if (const std::string amounts = unequal_amounts(room); !amounts.empty()) return refuse_for("split sizes: " + amounts);
  NameLinks::Meeting meeting;
  for (const Arrival& member : room) {
    if (member.index != first.index) compare_names(first, member, room, meeting);
  }
  return true;
}

bool Agreement::admits_message(Arrival earlier, Arrival later) {
  const char* what = disagreement(*message_of(calls_[later.index]), later.rank, *message_of(calls_[earlier.index]),
                                  earlier.rank, shape_rule_);
  if (what != nullptr) note_mismatch(fmt::format("a send and its recv disagree in {}", what), {earlier, later});
  return what == nullptr;
}

OrderFindings Agreement::findings() const {
  OrderFindings found{.failure = mismatch_, .mismatched = mismatched_};
  if (!mismatch_ && names_differ_) found.warnings.push_back(*names_differ_);
  return found;
}

std::string Agreement::unequal_amounts(const std::vector<Arrival>& room) const {
  const auto lacks_amounts = [&](Arrival member) { return !calls_[member.index].collective()->amounts; };
  if (std::ranges::any_of(room, lacks_amounts)) return "";
  const Groups& groups = calls_.groups_of(room[0].index);
  std::vector<const Amounts*> by_place(room.size());
  for (const auto [rank, index] : room) by_place[groups.index_of(rank)] = &*calls_[index].collective()->amounts;
  const Amounts& first = *by_place[0];
  const bool is_even = first.sent.size() == 1 && first.sent == first.received;
  if (is_even && std::ranges::all_of(by_place, [&](const Amounts* other) { return *other == first; })) return "";
  for (int from = 0; from < groups.size; ++from) {
    for (int to = 0; to < groups.size; ++to) {
      const int64_t sent = by_place[from]->sent_to(to);
      const int64_t expected = by_place[to]->received_from(from);
      if (sent == expected) continue;
      return fmt::format("rank {} sends {} element(s) to rank {}, which expects {}", groups.member(room[0].rank, from),
                         sent, groups.member(room[0].rank, to), expected);
    }
  }
  return "";
}

void Agreement::compare_names(Arrival first, Arrival member, const std::vector<Arrival>& room,
                              NameLinks::Meeting& meeting) {
  const Collective& ours = *calls_[first.index].collective();
  const Collective& theirs = *calls_[member.index].collective();
  if (!ours.tag.empty() || ours.names == theirs.names) return;
  const Groups& groups = *ours.groups;
  const ByRank& class_of = calls_.classes().class_of;
  NameLinks& links = name_links_[{groups.identity, class_of[first.rank], class_of[member.rank]}];
  if (links.has(ours.names, theirs.names)) return;
  if (!meeting) {
    std::vector<Arrival> members{first};
    std::ranges::copy_if(room, std::back_inserter(members), [&](Arrival other) { return other.rank != first.rank; });
    meeting = std::make_shared<const std::vector<Arrival>>(std::move(members));
  }
  if (!names_differ_) {
    names_differ_ = {WarningKind::NamesDiffer,
                     fmt::format("operands of different names meet over {}; if that is meant, give them one tag{}",
                                 groups.name, calls_.describe_sides(*meeting))};
  }
  if (const NameLinks::Meeting* began = links.add(ours.names, theirs.names, meeting)) {
    note_mismatch(fmt::format("the members of a group over {} send the same operands in another order", groups.name),
                  **began);
  }
}

void Agreement::note_mismatch(const std::string& headline, const std::vector<Arrival>& arrivals) {
  const int index = std::ranges::min(arrivals, {}, &Arrival::index).index;
  if (index >= mismatch_index_) return;
  mismatch_index_ = index;
  mismatched_ = arrivals;
  mismatch_ = calls_.failure(FailureKind::CollectiveMismatch, index, headline + calls_.describe_sides(arrivals));
}

}  // namespace shardsim::internal
