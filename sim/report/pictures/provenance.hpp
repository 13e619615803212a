#pragma once

#include <functional>

#include "core/lower/rank_collective.hpp"
#include "sim/report/pictures/block_map.hpp"

namespace shardsim::internal {

/// Follows a tensor's blocks through a user's plan, after whose steps the ranks need not be in any layout. A
/// reduction is taken to keep each rank's own blocks.
class Provenance {
 public:
  explicit Provenance(const Spec& source);

  /// False if there are too many blocks to follow; nothing else may then be asked.
  bool follow(const std::function<std::vector<Piece>(int rank)>& pieces_for);

  /// By rank.
  std::vector<std::vector<Box>> boxes() const;
  /// Whether the rank's tensor, of this shape, holds its blocks packed and in their own order, as a shard does.
  bool is_in_order(int rank, const Dims& shape) const;

 private:
  /// Where a block lies in the whole tensor, and in a rank's own.
  struct Block {
    Dims whole;
    Dims own;
    Dims extent;
  };
  using Blocks = std::vector<Block>;

  /// Adds the part of `block` that `piece` carries.
  static void carry(const Block& block, const Piece& piece, Blocks& arrived);

  std::vector<Blocks> by_rank_;
  /// How many more blocks may be looked at.
  int64_t budget_ = 1 << 19;
};

}  // namespace shardsim::internal
