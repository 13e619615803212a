#pragma once

#include "sim/input/json/node.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// A program of the calls that were recorded from a real one, with no data. `trace` has a list of calls for each
/// rank. Each has "op", "file" and "line", and then
///  - a collective: "group" (its ranks, in order), "dtype", "shapes", "reduce_op", "detail" and "tag". It may be
///  "async".
///    It may have "sent" and "received", which are Amounts, and its shapes may then be "uneven";
///  - "send" or "recv", which do not block: "peer", "dtype", "shape" and "tag". It may have a "group" and a "batch";
///  - "wait": "for", the index of an earlier call in the rank's list that did not block.
/// A "group_name" tells apart groups that have the same ranks.
Program read_recorded_calls(const Node& trace);

}  // namespace shardsim::internal
