#pragma once

#include "core/ops/registry.hpp"
#include "sim/input/meshes.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// Reads a scenario's "steps" into `program`'s steps and their order. A *block* is an entry that holds steps of its
/// own; it is written out here, so nothing later knows of repeats. Throws InputError.
void read_steps(const Node& steps, const Meshes& meshes, const Registry& registry, Program& program);

}  // namespace shardsim::internal
