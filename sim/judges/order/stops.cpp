#include "sim/judges/order/stops.hpp"

namespace shardsim::internal {
namespace {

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
  for (int rank = 0; rank < std::ssize(findings.stuck_at); ++rank) {
    const int index = findings.stuck_at[rank];
    if (index < 0) continue;
    const int awaited = findings.awaited[rank];
    // A rank that lacks nobody is stuck only if the calls disagree.
    stops[rank] = {awaited < 0 ? Stop::Cause::Mismatch : Stop::Cause::Waits, index, awaited};
  }
  mark_cycles(stops);
  for (const auto [rank, index] : findings.mismatched) stops[rank] = {Stop::Cause::Mismatch, index};
  if (findings.failure && findings.failure->kind == FailureKind::Deadlock) mark_unanswered(calls, stops);
  return stops;
}

}  // namespace shardsim::internal
