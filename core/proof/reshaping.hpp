#pragma once

#include <functional>
#include <tuple>

#include "core/proof/standing.hpp"

namespace shardsim::internal::proof {

/// Names the sizes that shards leave a rank. Two have one name only if one mesh dimension made them in the same way.
class LocalSizes {
 public:
  void begin_mesh_dim() { first_of_mesh_dim_ = keys_.size(); }
  /// A rank's part of a dimension of `size`: its runs in each block, or else all its indices.
  formula::Extent of(const formula::Extent& size, const Sharing& sharing, bool counts_runs);

 private:
  std::vector<std::tuple<formula::Extent, formula::Extent, formula::Extent, bool>> keys_;
  size_t first_of_mesh_dim_ = 0;
};

/// Follows shards through one reshape, a mesh dimension at a time.
///
/// A rank's shard is a pattern in the row-major order: so many blocks, each chunked in runs of so many elements. The
/// result has the same pattern if its dimension's blocks and runs come to the same numbers. Flattening `S(1)` of
/// [4, n] gives 4 blocks in runs of 1, which is `_S(0, 4)`; flattening `S(0)` gives 1 block in runs of n, which is
/// `S(0)` only where the shards are even.
class Reshaping {
 public:
  Reshaping(formula::Extents before, formula::Extents after) : before_(std::move(before)), after_(std::move(after)) {}

  /// How dimension `dim` of the result is shared out, if it takes up `sharing`. `are_even` says that all shards so far
  /// are, and `divides_evenly` whether the result's would be, in so many blocks.
  std::optional<Sharing> follow(const Sharing& sharing, int dim, bool are_even, LocalSizes& local,
                                const std::function<bool(const formula::Extent& blocks)>& divides_evenly);

 private:
  /// The shapes that the mesh dimensions so far have left a rank.
  formula::Extents before_;
  formula::Extents after_;
};

}  // namespace shardsim::internal::proof
