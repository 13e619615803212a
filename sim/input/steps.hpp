#pragma once

#include "core/ops/registry.hpp"
#include "sim/input/meshes.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// Throws InputError if it cannot be told what kind of step it is, or who takes it. Any other bad input in it makes its
/// operation `Unreadable`.
Step read_step(const Node& node, const Meshes& meshes, const Registry& registry, int iterations);

}  // namespace shardsim::internal
