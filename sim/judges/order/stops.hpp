#pragma once

#include "sim/judges/order/order_calls.hpp"

namespace shardsim::internal {

/// The call at which a rank is at fault, or past which it cannot go.
struct Stop {
  /// From the least to the most to blame.
  enum class Cause : uint8_t { None, Waits, Cycle, Mismatch };

  Cause cause = Cause::None;
  int index = -1;
  /// The lowest rank that it waits for, or -1.
  int awaited = -1;
};

/// By rank. A failure names one cycle or mismatch, and this finds those of the parallel groups too.
std::vector<Stop> explain_stops(const Calls& calls, const OrderFindings& findings);

}  // namespace shardsim::internal
