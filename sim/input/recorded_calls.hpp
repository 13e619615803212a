#pragma once

#include "sim/input/json/node.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// A program of the calls that were recorded from a real one, with no data. `trace` has a list of calls for each
/// rank. Each has "op", "file" and "line", and then
///  - a collective: "group" (its ranks, in order), "dtype", "shapes", "reduce_op", "detail" and "tag";
///  - "send" or "recv", which do not block: "peer", "dtype", "shape" and "tag";
///  - "wait": "for", the index of an earlier send or recv in the rank's list.
Program read_recorded_calls(const Node& trace);

}  // namespace shardsim::internal
