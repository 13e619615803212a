#pragma once

#include "sim/input/json/node.hpp"
#include "sim/judges/order/order_check.hpp"

namespace shardsim::internal {

/// Puts calls that were recorded from a real program through the order check. `trace` has a list of calls for each
/// rank. Each has "op", "file", "line" and "iteration", and then
///  - a collective: "group" (its ranks, in order), "dtype", "shapes", "reduce_op", "detail" and "tag";
///  - "send" or "recv", which do not block: "peer", "dtype", "shape" and "tag";
///  - "wait": "for", the index of an earlier send or recv in the rank's list.
OrderFindings check_recorded_order(const Node& trace);

}  // namespace shardsim::internal
