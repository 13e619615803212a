#pragma once

#include <string>

#include "sim/model/program.hpp"

namespace shardsim::internal {

/// "1 all_gather, 2 all_reduce", or "no collective".
std::string describe_calls(const CallCounts& counts);

}  // namespace shardsim::internal
