#include "sim/judges/order/deadlock.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

/// A call that cannot end.
struct Standoff {
  /// The ranks that wait in it together, and those that they wait for.
  std::vector<Arrival> present;
  std::vector<int> absent;
  /// What holds the first of those up. Its index is -1 if that rank has finished.
  Arrival next;
  /// The other end of a message, if it has been posted behind `next`; or -1.
  int queued = -1;
};

bool is_among(const std::vector<bool>& ranks, int rank) { return !ranks.empty() && ranks[rank]; }

Standoff standoff_at(const Calls& calls, const Rehearsal& rehearsal, Arrival call, const std::vector<bool>& excused) {
  const Groups& groups = calls.groups_of(call.index);
  if (const Message* message = message_of(calls[call.index])) {
    const int peer = message->peer[call.rank];
    const int partner = message->partner[call.rank];
    if (partner >= 0 && rehearsal.has_passed(peer, partner))
      return {{call}, {peer}, {peer, rehearsal.front(peer, groups)}, partner};
    return {{call}, {peer}, {peer, rehearsal.holdup(peer)}};
  }
  Standoff standoff{};
  std::vector<int> members = groups.members(call.rank);
  std::ranges::sort(members);
  for (const int member : members) {
    if (rehearsal.is_seated(member, groups)) {
      standoff.present.push_back({member, rehearsal.front(member, groups)});
    } else {
      standoff.absent.push_back(member);
    }
  }
  const int first = std::ranges::min(standoff.absent, {}, [&](int rank) { return is_among(excused, rank); });
  const int ahead = rehearsal.front(first, groups);
  standoff.next = {first, ahead >= 0 ? ahead : rehearsal.holdup(first)};
  return standoff;
}

/// A line that points out a call of `other` that would have met this one, had it been on the same group; or nothing.
std::string note_other_group(const Calls& calls, Arrival call, Arrival other) {
  const Groups& ours = calls.groups_of(call.index);
  const Message* message = message_of(calls[call.index]);
  if (message == nullptr) {
    if (other.index < 0 || calls[other.index].collective() == nullptr) return "";
    const Groups& theirs = calls.groups_of(other.index);
    if (theirs.partition != ours.partition || theirs.identity == ours.identity) return "";
    return fmt::format("\n{} and {} have the same members, but are different groups", ours.name, theirs.name);
  }
  if (message->partner[call.rank] >= 0) return "";
  for (const int index : calls.of_rank(other.rank)) {
    const Message* mate = message_of(calls[index]);
    if (mate == nullptr || mate->is_send == message->is_send || mate->peer[other.rank] != call.rank) continue;
    if (mate->partner[other.rank] >= 0) continue;
    return fmt::format("\nrank {} uses the group over {}, and rank {} that over {} ({}); a message stays in one group",
                       call.rank, ours.name, other.rank, mate->groups->name, calls.locate(index));
  }
  return "";
}

std::string describe_standoff(const Calls& calls, Arrival call, const Standoff& standoff) {
  std::vector<int> present(standoff.present.size());
  std::ranges::transform(standoff.present, present.begin(), &Arrival::rank);
  std::string text =
      fmt::format("\n{} {} for {} in {} ({})", describe_ranks(present), present.size() == 1 ? "waits" : "wait",
                  describe_ranks(standoff.absent), calls.describe(call.index, call.rank), calls.locate(call.index));
  if (standoff.queued < 0) return text;
  return text + fmt::format("\n  rank {} has posted the other end ({}), but behind a call that has not ended",
                            standoff.next.rank, calls.locate(standoff.queued));
}

/// Follows who waits for whom, to a cycle or to a rank that has finished.
std::string describe_waits(const Calls& calls, const Rehearsal& rehearsal, Arrival call,
                           const std::vector<bool>& excused) {
  std::vector<int> path;
  std::map<std::pair<int, int>, size_t> place_on_path;
  std::string lines;
  std::string note;
  while (call.index >= 0 && !place_on_path.contains({call.rank, call.index})) {
    const Standoff standoff = standoff_at(calls, rehearsal, call, excused);
    for (const auto [rank, index] : standoff.present) place_on_path[{rank, index}] = path.size();
    path.push_back(call.rank);
    if (path.size() <= most_order_lines) {
      lines += describe_standoff(calls, call, standoff);
      if (note.empty()) note = note_other_group(calls, call, standoff.next);
    }
    call = standoff.next;
  }
  if (path.size() > most_order_lines)
    lines += fmt::format("\nand {} more wait in turn", path.size() - most_order_lines);
  if (call.index < 0)
    return fmt::format("rank {} has finished, and others still wait for it{}{}", call.rank, lines, note);
  path.erase(path.begin(), path.begin() + static_cast<std::ptrdiff_t>(place_on_path.at({call.rank, call.index})));
  path[0] = call.rank;
  const bool is_long = path.size() > most_order_lines;
  if (is_long) path.resize(most_order_lines);
  return fmt::format("ranks wait for each other in a cycle: {} -> {}{}{}{}", fmt::join(path, " -> "),
                     is_long ? "... -> " : "", call.rank, lines, note);
}

}  // namespace

std::vector<bool> held_up_only_by(const Calls& calls, const Rehearsal& rehearsal, std::vector<bool> ranks) {
  const std::vector<int> holdups = rehearsal.holdups();
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (int rank = 0; rank < std::ssize(holdups); ++rank) {
      if (ranks[rank] || holdups[rank] < 0) continue;
      const Standoff standoff = standoff_at(calls, rehearsal, {rank, holdups[rank]}, ranks);
      ranks[rank] = std::ranges::all_of(standoff.absent, [&](int absent) -> bool { return ranks[absent]; });
      has_grown = has_grown || ranks[rank];
    }
  }
  return ranks;
}

std::optional<Failure> find_deadlock(const Calls& calls, const Rehearsal& rehearsal, const std::vector<bool>& excused) {
  const std::vector<int> holdups = rehearsal.holdups();
  Arrival first{-1, INT_MAX};
  for (int rank = 0; rank < std::ssize(holdups); ++rank) {
    if (holdups[rank] >= 0 && holdups[rank] < first.index && !is_among(excused, rank)) first = {rank, holdups[rank]};
  }
  if (first.rank >= 0)
    return calls.failure(FailureKind::Deadlock, first.index, describe_waits(calls, rehearsal, first, excused));
  const std::optional<Arrival>& unpaired = rehearsal.unpaired();
  if (!unpaired) return std::nullopt;
  const int peer = message_of(calls[unpaired->index])->peer[unpaired->rank];
  if (is_among(excused, peer) || is_among(excused, unpaired->rank)) return std::nullopt;
  return calls.failure(FailureKind::Deadlock, unpaired->index,
                       "the other end of a message is never posted" + calls.describe_sides({*unpaired}) +
                           note_other_group(calls, *unpaired, {peer, -1}));
}

}  // namespace shardsim::internal
