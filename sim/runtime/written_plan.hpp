#pragma once

#include <functional>
#include <vector>

#include "sim/model/moves.hpp"

// The steps of a user's plan. Every rank of the world has a tensor throughout, which may be empty.
namespace shardsim::internal {

/// Ranks outside the step's mesh keep what they have. Throws ShapeMismatch for shapes that the step cannot take.
Local emit_written_step(Code& code, const WrittenStep& step, const Spec& from, const Local& input);

/// What makes up each rank's result, once `emit_written_step` has accepted the step.
std::function<std::vector<Piece>(int rank)> pieces_of_step(World& world, const WrittenStep& step, const Spec& from,
                                                           const Local& input);

}  // namespace shardsim::internal
