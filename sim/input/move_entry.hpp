#pragma once

#include <optional>

#include "core/lower/rank_collective.hpp"
#include "sim/input/meshes.hpp"
#include "sim/judges/call_counts.hpp"

namespace shardsim::internal {

/// A step of a user's plan. Its groups and reduction are filled in when it is run.
struct WrittenStep {
  RankCollective call;
  Mesh mesh;
  MeshDims dims;
};

/// Whether the members of a group differ along that dimension of `mesh`.
bool spans(World& world, const Groups& groups, const Mesh& mesh, int dim);

/// A reduction is of the source's kind. Where sums and averages are mixed, the step's dimensions decide.
RankCollective call_of(World& world, const WrittenStep& step, const Spec& from);

/// By rank, flat.
using ShardValues = std::vector<std::vector<Scalar>>;

/// What a user may add to a pair of layouts.
struct MoveOptions {
  std::optional<std::vector<WrittenStep>> plan;
  std::optional<ShardValues> expected_shards;
  std::optional<CallCounts> expected_collectives;
  std::optional<int64_t> max_bytes;
};

/// One entry of "redistributions": a move from each source to each target.
struct MoveEntry {
  std::pair<const Spec&, const Spec&> pair(size_t index) const {
    return {sources[index / targets.size()], targets[index % targets.size()]};
  }

  Node node;
  std::vector<Spec> sources;
  std::vector<Spec> targets;
  MoveOptions options;
};

/// Throws InputError.
MoveEntry read_move_entry(const Node& node, const Meshes& meshes);

}  // namespace shardsim::internal
