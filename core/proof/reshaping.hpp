#pragma once

#include <functional>

#include "core/proof/standing.hpp"

namespace shardsim::internal::proof {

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
  std::optional<Sharing> follow(const Sharing& sharing, int dim, bool are_even,
                                const std::function<bool(const formula::Extent& blocks)>& divides_evenly);

 private:
  formula::Extent local_size() { return formula::Extent::of(--last_symbol_); }

  /// The shapes that the mesh dimensions so far have left a rank.
  formula::Extents before_;
  formula::Extents after_;
  /// Local sizes count down from the last symbol, which no formula reaches.
  formula::Extent::Symbol last_symbol_ = 0xFFFF;
};

}  // namespace shardsim::internal::proof
