#pragma once

#include <vector>

#include "sim/model/moves.hpp"
#include "sim/runtime/leaf_source.hpp"

// A random split of a Partial can hide a plan that loses a piece, since that piece may not matter to any element: of a
// maximum, only one does. So a user's plan is also run with the whole value in one piece at a time.
namespace shardsim::internal {

/// The pieces to try so, as places in a group of the pending mesh dimensions. Empty if none is pending.
std::vector<int> pieces_to_try_alone(const Spec& from, const WrittenPlan& plan);

/// The marked elements, in which every other piece is one that the reduction ignores.
LeafSource lone_piece_source(World& world, const Spec& from, int piece);

}  // namespace shardsim::internal
