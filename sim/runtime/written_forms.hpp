#pragma once

#include "core/exec/world.hpp"
#include "sim/model/moves.hpp"
#include "sim/model/operations.hpp"

// What the model leaves open as it was written, settled for the mesh or source that it meets.
namespace shardsim::internal {

/// Throws InputError unless they fit the mesh. Whether their shards fit a tensor is for its Spec to say.
Placements placements_on(const Mesh& mesh, const WrittenPlacements& written);

/// Whether the members of a group differ along that dimension of `mesh`.
bool spans(World& world, const Groups& groups, const Mesh& mesh, int dim);

/// A reduction is of the source's kind. Where sums and averages are mixed, the step's dimensions decide.
RankCollective call_of(World& world, const WrittenStep& step, const Spec& from);

}  // namespace shardsim::internal
