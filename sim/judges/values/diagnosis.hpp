#pragma once

#include <string>

#include "core/exec/shards.hpp"
#include "core/layout/spec.hpp"

namespace shardsim::internal {

/// Loose: it only picks the explanation of a failure that is already certain.
bool is_roughly(const Tensor& got, const Tensor& wanted);

/// Names the usual cause, if one fits, of shards that do not add up to `wanted` in the mesh copy of `rank`: another
/// placement under which they would, a factor that is a mesh dimension's size, shards or rows that have changed places,
/// or a term that every row has too much of. Gives lines that each start with a line break, or nothing. `root` has the
/// dimensions that a tensor on a smaller mesh may be off by.
std::string diagnose(const Spec& spec, const Shards& shards, int rank, const Tensor& wanted, const Mesh& root);

}  // namespace shardsim::internal
