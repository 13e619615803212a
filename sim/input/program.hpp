#pragma once

#include "core/ops/registry.hpp"
#include "sim/input/meshes.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// A scenario's "tensors", "steps" and "iterations", with its "tolerance" and "links". Throws InputError.
Program read_program(const Node& scenario, const Meshes& meshes, const Registry& registry);

}  // namespace shardsim::internal
