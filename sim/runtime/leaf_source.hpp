#pragma once

#include <variant>

#include "core/lower/lowering.hpp"

namespace shardsim::internal {

/// The whole value that a tensor starts with.
struct Fill {
  /// Normal for floats, small for integers, a coin for bools. An element depends on the seed and its index alone.
  struct Random {};
  /// Random integers in [low, high).
  struct Range {
    int64_t low;
    int64_t high;
  };
  struct Arange {};
  /// Each rank's shard, by rank, on the host.
  struct ByRank {
    Tensors shards;
  };

  /// A Scalar fills the tensor; a Tensor, on the host, is the whole value.
  std::variant<Random, Range, Arange, Scalar, Tensor, ByRank> with;
  uint64_t seed = 0;
};

/// What `Lowering::load` needs. The source makes only the shards that it is asked for, and splits a Partial into
/// unequal pieces; a whole value never depends on its placements.
struct LeafSource {
  const Partition* varies;
  ShardSource source;
};

LeafSource leaf_source(World& world, const Spec& spec, Fill fill);

}  // namespace shardsim::internal
