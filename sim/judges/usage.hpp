#pragma once

#include "core/exec/code.hpp"
#include "sim/judges/footprint.hpp"
#include "sim/model/results.hpp"

// What a program would cost on a cluster, from its instructions alone.
namespace shardsim::internal {

/// By collective and mesh dimension, in the order of their names, each on the rank that has most of it.
std::vector<Traffic> traffic_of(const Code& code, const Links& links);

/// What each rank would need on a cluster, where it shares nothing and no checks are made. `kept` live to the end.
std::vector<RankMemory> memory_by_rank(const Code& code, const Locals& kept, const Locals& parameters,
                                       const Roles& roles, const Links& links);

}  // namespace shardsim::internal
