#pragma once

#include <map>
#include <string>

#include "sim/input/json/node.hpp"

namespace shardsim::internal {

/// How often a rank makes each kind of collective, send or receive. No count is zero.
using CallCounts = std::map<std::string, int>;

/// The "collectives" of an `expect`. Throws InputError.
CallCounts read_call_counts(const Node& node);

/// "1 all_gather, 2 all_reduce", or "no collective".
std::string describe_calls(const CallCounts& counts);

}  // namespace shardsim::internal
