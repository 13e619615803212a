#pragma once

#include <optional>
#include <vector>

#include "core/lower/listed_sends.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// A step of a user's plan. Its groups and reduction are filled in when it is run.
struct WrittenStep {
  RankCollective call;
  MeshAxes axes;
  /// Of an exchange, which is among all ranks.
  std::vector<ListedSend> sends;

  bool is_exchange() const { return call.kind == CollectiveKind::Exchange; }
};

using WrittenPlan = std::vector<WrittenStep>;

/// By rank, flat.
using ShardValues = std::vector<std::vector<Scalar>>;

/// What a user may add to a pair of layouts.
struct MoveOptions {
  /// Null for the planner's own.
  std::shared_ptr<const WrittenPlan> plan;
  std::optional<ShardValues> expected_shards;
  std::optional<CallCounts> expected_collectives;
  std::optional<int64_t> max_bytes;
};

/// One entry of "redistributions": a move from each source to each target.
struct MoveEntry {
  std::pair<const Spec&, const Spec&> pair(size_t index) const {
    return {sources[index / targets.size()], targets[index % targets.size()]};
  }

  std::vector<Spec> sources;
  std::vector<Spec> targets;
  MoveOptions options;
  Origin origin;
};

}  // namespace shardsim::internal
