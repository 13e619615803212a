#pragma once

#include <string>

#include "sim/judges/values/assembly.hpp"

namespace shardsim::internal {

/// Names the usual cause, if one fits, of shards that do not add up to `wanted` in the mesh copy of `rank`: another
/// placement under which they would, or a factor that is a mesh dimension's size. Gives a line that starts with a line
/// break, or nothing. `root` has the dimensions that a tensor on a smaller mesh may be off by.
std::string diagnose(const Spec& spec, const Shards& shards, int rank, const Tensor& wanted, const Mesh& root);

}  // namespace shardsim::internal
