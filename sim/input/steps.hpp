#pragma once

#include "core/ops/registry.hpp"
#include "sim/input/meshes.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// Throws InputError if it cannot be told what kind of step it is, or who takes it. Any other bad input in it makes its
/// operation `Unreadable`.
Step read_step(const Node& node, const Meshes& meshes, const Registry& registry, int iterations, const When& outer);

/// Who meets both this "when" and that of the blocks around it. Its "if" is for the caller.
When read_when(const Node& node, const Meshes& meshes, int iterations, const When& outer);

}  // namespace shardsim::internal
