#pragma once

#include "sim/run/traffic.hpp"

namespace shardsim::internal {

/// What each rank would need on a cluster, where it shares nothing and no checks are made. `kept` live to the end.
std::vector<RankMemory> memory_by_rank(const Code& code, const Locals& kept, const Locals& parameters,
                                       const Links& links);

}  // namespace shardsim::internal
