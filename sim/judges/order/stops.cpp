#include "sim/judges/order/stops.hpp"

#include <unordered_map>

namespace shardsim::internal {
namespace {

/// For each group, the lowest member that is not waiting in one of its collectives; -1 if all are.
std::vector<int> first_absent(const Calls& calls, const std::vector<int>& stuck_at, const Partition* groups) {
  std::vector<int> absent(groups->count(), -1);
  for (int rank = static_cast<int>(stuck_at.size()) - 1; rank >= 0; --rank) {
    const Collective* call = stuck_at[rank] < 0 ? nullptr : calls[stuck_at[rank]].collective();
    if (groups->has(rank) && (call == nullptr || call->groups->partition != groups)) {
      absent[groups->class_of[rank]] = rank;
    }
  }
  return absent;
}

/// A rank that gets to its end may leave a message behind that nobody meets.
void mark_unanswered(const Calls& calls, std::vector<Stop>& stops) {
  for (int rank = 0; rank < std::ssize(stops); ++rank) {
    for (const int index : calls.of_rank(rank)) {
      const Message* message = message_of(calls[index]);
      if (stops[rank].cause != Stop::Cause::None) break;
      if (message != nullptr && message->partner[rank] < 0)
        stops[rank] = {Stop::Cause::Waits, index, message->peer[rank]};
    }
  }
}

void mark_cycles(std::vector<Stop>& stops) {
  std::vector<int> reached_from(stops.size(), -1);
  for (int start = 0; start < std::ssize(stops); ++start) {
    int rank = start;
    for (; rank >= 0 && reached_from[rank] < 0; rank = stops[rank].awaited) reached_from[rank] = start;
    if (rank < 0 || reached_from[rank] != start) continue;
    for (; stops[rank].cause != Stop::Cause::Cycle; rank = stops[rank].awaited) stops[rank].cause = Stop::Cause::Cycle;
  }
}

}  // namespace

std::vector<Stop> explain_stops(const Calls& calls, const OrderFindings& findings) {
  std::vector<Stop> stops(calls.classes().high());
  std::unordered_map<const Partition*, std::vector<int>> absent;
  for (int rank = 0; rank < std::ssize(findings.stuck_at); ++rank) {
    const int index = findings.stuck_at[rank];
    if (index < 0) continue;
    int awaited = -1;
    if (const Collective* collective = calls[index].collective()) {
      const Partition* groups = collective->groups->partition;
      if (!absent.contains(groups)) absent[groups] = first_absent(calls, findings.stuck_at, groups);
      awaited = absent[groups][groups->class_of[rank]];
    } else if (const auto* wait = calls[index].as<Wait>()) {
      awaited = wait->message->peer[rank];
    }
    // A rank that lacks nobody is stuck only if the calls disagree.
    stops[rank] = {awaited < 0 ? Stop::Cause::Mismatch : Stop::Cause::Waits, index, awaited};
  }
  mark_cycles(stops);
  for (const auto [rank, index] : findings.mismatched) stops[rank] = {Stop::Cause::Mismatch, index};
  if (findings.failure && findings.failure->kind == FailureKind::Deadlock) mark_unanswered(calls, stops);
  return stops;
}

}  // namespace shardsim::internal
