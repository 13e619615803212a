#pragma once

#include "sim/input/meshes.hpp"
#include "sim/model/moves.hpp"

namespace shardsim::internal {

/// Throws InputError.
MoveEntry read_move_entry(const Node& node, const Meshes& meshes);

}  // namespace shardsim::internal
