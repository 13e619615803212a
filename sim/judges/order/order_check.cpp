#include "sim/judges/order/order_check.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <climits>
#include <map>
#include <set>
#include <unordered_map>

#include "core/base/text.hpp"
#include "sim/judges/order/order_calls.hpp"
#include "sim/judges/order/order_history.hpp"

namespace shardsim::internal {
namespace {

/// Where a rank that has finished stands.
constexpr int past_the_end = INT_MAX;
constexpr size_t most_lines = 8;

/// Whether whole groups make it, with shapes that agree. It costs nothing for each rank once the world has seen the
/// same sets.
bool meets_itself(World& world, const Instruction& instruction) {
  const Collective* collective = instruction.collective();
  if (collective == nullptr || world.whole_groups(instruction.ranks, *collective->groups) != instruction.ranks) {
    return false;
  }
  const Partition* groups = world.overlap(collective->groups->partition, instruction.ranks);
  return !collective->equal_shapes || std::ranges::all_of(collective->operands, [&](const auto& operand) {
    return world.overlap(groups, operand.second->classes) == groups;
  });
}

/// What two members disagree in; null if nothing.
const char* disagreement(const Collective& a, int rank_a, const Collective& b, int rank_b) {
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
    if (a.equal_shapes && !(a.operands[i].second->on(rank_a) == b.operands[i].second->on(rank_b))) return "shape";
  }
  return &a != &b && a.detail != b.detail ? "arguments" : nullptr;
}

const char* disagreement(const Message& a, int rank_a, const Message& b, int rank_b) {
  if (a.dtype != b.dtype) return "dtype";
  if (!(a.shapes->on(rank_a) == b.shapes->on(rank_b))) return "shape";
  return a.tag != b.tag ? "tag" : nullptr;
}

/// Which of one side's names have met which other names of the other side. The sides have used the same names in
/// another order exactly if these links close a cycle.
class NameLinks {
 public:
  using Names = std::vector<std::string>;
  /// Shared, as each member of a large group may have a link to it.
  using Meeting = std::shared_ptr<const std::vector<Arrival>>;

  bool has(const Names& ours, const Names& theirs) const {
    const auto found = links_.find(ours);
    return found != links_.end() && found->second.contains(theirs);
  }

  /// Gives the meeting that the cycle began with, if this link closes one.
  const Meeting* add(const Names& ours, const Names& theirs, Meeting meeting) {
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

 private:
  std::map<Names, std::map<Names, Meeting>> links_;
};

/// Runs every rank as far as it can go. A rank is looked at again only when what it waits for has happened.
class Rehearsal {
 public:
  Rehearsal(const Calls& calls, int ranks) : calls_(calls), position_(ranks), awaits_post_(ranks) {
    for (int rank = ranks - 1; rank >= 0; --rank) runnable_.push_back(rank);
    while (!runnable_.empty()) {
      const int rank = runnable_.back();
      runnable_.pop_back();
      while (current(rank) != past_the_end && attempt(rank)) ++position_[rank];
    }
  }

  OrderFindings findings(bool complete) const {
    OrderFindings found{mismatch_, {}};
    if (!found.failure && complete) found.failure = deadlock();
    if (!found.failure) {
      if (names_differ_) found.warnings.push_back(*names_differ_);
      return found;
    }
    for (int rank = 0; rank < std::ssize(position_); ++rank) {
      found.stuck_at.push_back(current(rank) == past_the_end ? -1 : current(rank));
    }
    found.mismatched = mismatched_;
    return found;
  }

 private:
  int current(int rank) const {
    const std::vector<int>& indices = calls_.of_rank(rank);
    return position_[rank] < indices.size() ? indices[position_[rank]] : past_the_end;
  }

  bool partner_has_posted(const Message& message, int rank) const {
    return message.partner[rank] >= 0 && current(message.peer[rank]) > message.partner[rank];
  }

  /// Whether the rank gets past its current instruction.
  bool attempt(int rank) {
    const Instruction& instruction = calls_[current(rank)];
    if (const Collective* collective = instruction.collective()) return arrive(rank, *collective->groups);
    const Message& message = *message_of(instruction);
    if (instruction.as<Post>() != nullptr) return post(rank, message);
    awaits_post_[rank] = !partner_has_posted(message, rank);
    return !awaits_post_[rank];
  }

  bool post(int rank, const Message& message) {
    const Arrival here{rank, message.post};
    const Arrival there{message.peer[rank], message.partner[rank]};
    if (there.index < 0 && (!unpaired_ || here.index < unpaired_->index)) unpaired_ = here;
    if (!partner_has_posted(message, rank)) return true;
    if (const char* what = disagreement(message, rank, *message_of(calls_[there.index]), there.rank)) {
      note_mismatch(fmt::format("a send and its recv disagree in {}", what), {there, here});
      return false;
    }
    if (awaits_post_[there.rank]) runnable_.push_back(there.rank);
    awaits_post_[there.rank] = false;
    return true;
  }

  bool arrive(int rank, const Groups& groups) {
    std::vector<std::vector<Arrival>>& rooms = rooms_[groups.partition];
    rooms.resize(groups.partition->count());
    std::vector<Arrival>& room = rooms[groups.partition->class_of[rank]];
    room.push_back({rank, current(rank)});
    if (static_cast<int>(room.size()) < groups.size || !agree(room, groups)) return false;
    room.pop_back();
    for (const Arrival& member : room) {
      ++position_[member.rank];
      runnable_.push_back(member.rank);
    }
    room.clear();
    return true;
  }

  bool agree(const std::vector<Arrival>& room, const Groups& groups) {
    const Arrival first = std::ranges::min(room, {}, &Arrival::rank);
    const Collective& ours = *calls_[first.index].collective();
    for (const Arrival& member : room) {
      const Collective& theirs = *calls_[member.index].collective();
      if (const char* what = disagreement(ours, first.rank, theirs, member.rank)) {
        note_mismatch(fmt::format("the members of a group over {} disagree in {}", groups.name, what), room);
        return false;
      }
    }
    NameLinks::Meeting meeting;
    for (const Arrival& member : room) {
      if (member.index != first.index) compare_names(first, member, room, groups, meeting);
    }
    return true;
  }

  /// `meeting` is made from the room when it is first needed.
  void compare_names(Arrival first, Arrival member, const std::vector<Arrival>& room, const Groups& groups,
                     NameLinks::Meeting& meeting) {
    const Collective& ours = *calls_[first.index].collective();
    const Collective& theirs = *calls_[member.index].collective();
    if (!ours.tag.empty() || ours.names == theirs.names) return;
    const ByRank& class_of = calls_.classes().class_of;
    NameLinks& links = name_links_[{groups.partition, class_of[first.rank], class_of[member.rank]}];
    if (links.has(ours.names, theirs.names)) return;
    if (!meeting) {
      std::vector<Arrival> members{first};
      std::ranges::copy_if(room, std::back_inserter(members), [&](Arrival other) { return other.rank != first.rank; });
      meeting = std::make_shared<const std::vector<Arrival>>(std::move(members));
    }
    if (!names_differ_) {
      names_differ_ = {WarningKind::NamesDiffer,
                       fmt::format("operands of different names meet over {}; if that is meant, give them one tag{}",
                                   groups.name, describe_sides(*meeting))};
    }
    if (const NameLinks::Meeting* began = links.add(ours.names, theirs.names, meeting)) {
      note_mismatch(fmt::format("the members of a group over {} send the same operands in another order", groups.name),
                    **began);
    }
  }

  /// One line for each thing that was being sent.
  std::string describe_sides(std::vector<Arrival> arrivals) const {
    std::ranges::sort(arrivals, {}, &Arrival::rank);
    std::map<std::string, std::vector<int>> by_call;
    for (const auto [rank, index] : arrivals) {
      by_call[fmt::format("{} ({})", calls_.describe(index, rank), calls_.locate(index))].push_back(rank);
    }
    std::map<int, std::string> lines;
    for (const auto& [call, ranks] : by_call) lines[ranks[0]] = fmt::format("\n{}: {}", describe_ranks(ranks), call);
    std::string text;
    size_t shown = 0;
    for (const auto& [rank, line] : lines) {
      if (shown++ == most_lines) return text + fmt::format("\nand {} more", lines.size() - most_lines);
      text += line;
    }
    return text;
  }

  /// Keeps the mismatch that comes first in the program, whichever was found first.
  void note_mismatch(const std::string& headline, const std::vector<Arrival>& arrivals) {
    const int index = std::ranges::min(arrivals, {}, &Arrival::index).index;
    if (index >= mismatch_index_) return;
    mismatch_index_ = index;
    mismatched_ = arrivals;
    mismatch_ = calls_.failure(FailureKind::CollectiveMismatch, index, headline + describe_sides(arrivals));
  }

  /// The ranks that wait together with `rank`, and those that they wait for.
  std::pair<std::vector<int>, std::vector<int>> standoff(int rank) const {
    const Instruction& instruction = calls_[current(rank)];
    if (const Message* message = message_of(instruction)) return {{rank}, {message->peer[rank]}};
    const Groups& groups = *instruction.collective()->groups;
    std::vector<int> present;
    std::vector<int> absent;
    for (const int member : groups.partition->ranks()) {
      if (groups.partition->class_of[member] != groups.partition->class_of[rank]) continue;
      const Collective* other = current(member) == past_the_end ? nullptr : calls_[current(member)].collective();
      (other != nullptr && other->groups->partition == groups.partition ? present : absent).push_back(member);
    }
    return {present, absent};
  }

  std::optional<Failure> deadlock() const {
    int start = 0;
    for (int rank = 1; rank < static_cast<int>(position_.size()); ++rank) {
      if (current(rank) < current(start)) start = rank;
    }
    if (current(start) != past_the_end)
      return calls_.failure(FailureKind::Deadlock, current(start), describe_waits(start));
    if (!unpaired_) return std::nullopt;
    return calls_.failure(FailureKind::Deadlock, unpaired_->index,
                          "the other end of a message is never posted" + describe_sides({*unpaired_}));
  }

  /// Follows who waits for whom, to a cycle or to a rank that has finished.
  std::string describe_waits(int rank) const {
    std::vector<int> path;
    std::vector<int> place_on_path(position_.size(), -1);
    std::string lines;
    while (current(rank) != past_the_end && place_on_path[rank] < 0) {
      const auto [present, absent] = standoff(rank);
      for (const int member : present) place_on_path[member] = static_cast<int>(path.size());
      path.push_back(rank);
      if (path.size() <= most_lines) {
        lines +=
            fmt::format("\n{} {} for {} in {} ({})", describe_ranks(present), present.size() == 1 ? "waits" : "wait",
                        describe_ranks(absent), calls_.describe(current(rank), rank), calls_.locate(current(rank)));
      }
      rank = absent[0];
    }
    if (path.size() > most_lines) lines += fmt::format("\nand {} more wait in turn", path.size() - most_lines);
    if (current(rank) == past_the_end) {
      return fmt::format("rank {} has finished, and others still wait for it{}", rank, lines);
    }
    path.erase(path.begin(), path.begin() + place_on_path[rank]);
    path[0] = rank;
    const bool is_long = path.size() > most_lines;
    if (is_long) path.resize(most_lines);
    return fmt::format("ranks wait for each other in a cycle: {} -> {}{}{}", fmt::join(path, " -> "),
                       is_long ? "... -> " : "", rank, lines);
  }

  const Calls& calls_;
  std::vector<size_t> position_;
  std::vector<bool> awaits_post_;
  std::vector<int> runnable_;
  /// Who has come to each group's next collective.
  std::unordered_map<const Partition*, std::vector<std::vector<Arrival>>> rooms_;
  /// By the groups, and the classes of the two sides.
  std::map<std::tuple<const Partition*, int, int>, NameLinks> name_links_;
  std::optional<Arrival> unpaired_;
  std::optional<Failure> mismatch_;
  int mismatch_index_ = past_the_end;
  std::vector<Arrival> mismatched_;
  std::optional<Warning> names_differ_;
};

}  // namespace

OrderFindings check_order(const Code& code, const std::vector<StepLabel>& steps, bool complete,
                          std::optional<Transport> /*transport*/) {
  const auto doubtful = std::ranges::find_if(code.instructions, [&](const Instruction& instruction) {
    return involves_others(instruction) && !meets_itself(code.world, instruction);
  });
  OrderFindings findings;
  if (doubtful != code.instructions.end()) {
    const Calls calls(code, steps, static_cast<int>(doubtful - code.instructions.begin()));
    findings = Rehearsal(calls, code.world.size()).findings(complete);
  }
  if (findings.failure) return findings;
  if (std::optional<Warning> changed = find_changed_order(code, steps, complete)) {
    findings.warnings.push_back(std::move(*changed));
  }
  return findings;
}

}  // namespace shardsim::internal
