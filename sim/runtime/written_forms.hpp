#pragma once

#include <optional>
#include <string>

#include "core/exec/world.hpp"
#include "sim/model/moves.hpp"
#include "sim/model/operations.hpp"

// What the model leaves open as it was written, settled for the index, mesh or source that it meets.
namespace shardsim::internal {

/// `name`, with `index` for each `{i}`.
std::string with_index(const std::string& name, std::optional<int> index);
inline constexpr std::string_view index_marker = "{i}";
/// `operation`, with `index` for each `{i}` in its tag and batch. Nothing if that would leave it as it is.
std::optional<Operation> indexed(const Operation& operation, std::optional<int> index);

/// Throws InputError unless they fit the mesh. Whether their shards fit a tensor is for its Spec to say.
Placements placements_on(const Mesh& mesh, const WrittenPlacements& written);

/// Whether the members of a group differ along that dimension of `mesh`.
bool spans(World& world, const Groups& groups, const Mesh& mesh, int dim);

/// A reduction is of the source's kind. Where sums and averages are mixed, the step's dimensions decide.
RankCollective call_of(World& world, const WrittenStep& step, const Spec& from);

}  // namespace shardsim::internal
