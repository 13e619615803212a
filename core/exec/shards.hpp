#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "core/exec/world.hpp"
#include "core/tensor/tensor.hpp"

namespace shardsim::internal {

/// Where each rank's shard is stored. Ranks share a *slot* only because they did the same thing to the same slots,
/// never because a placement says that they are equal, or a false `R` would pass. The slots of a *block* have one
/// shape and one device, and are the rows of one batched tensor.
struct SlotMap {
  const Partition* slots;
  const Partition* blocks;
  std::vector<int> row_of_slot;
  /// For each block, one rank for each of its rows.
  std::vector<std::vector<int>> ranks_of_block;

  int block_of(int rank) const { return blocks->class_of[rank]; }
  int row_of(int rank) const { return row_of_slot[slots->class_of[rank]]; }
};

/// A value's data on all ranks. A block that another process holds is abstract here.
struct Shards {
  /// Null until some rank has the value.
  const SlotMap* map = nullptr;
  Tensors blocks;

  bool has(int rank) const { return map != nullptr && map->slots->has(rank); }
  Tensor on(int rank) const { return blocks[map->block_of(rank)].rows(map->row_of(rank)); }
  const Dims& shape_on(int rank) const { return blocks[map->block_of(rank)].shape(); }
};

/// Makes slot maps, and remembers how the rows of one line up with those of another.
class SlotMaps {
 public:
  explicit SlotMaps(World& world) : world_(world) {}

  /// Slots are split where they would straddle blocks.
  const SlotMap* get(const Partition* slots, const Partition* blocks);
  /// The rows of `source` that line up with one block of `target`, which splits the ranks at least as finely. The
  /// batch is 1 where they are all the same row.
  Tensor rows_for(const Shards& source, const SlotMap* target, int block);
  Shards restricted(const Shards& source, Ranks ranks);
  /// Of values on different ranks.
  Shards merged(std::vector<Shards> parts);

 private:
  struct Selection {
    int block;
    std::vector<int64_t> rows;
    /// The gap between rows, if it is always the same; then a view will do.
    std::optional<int64_t> step;
  };

  World& world_;
  std::unordered_map<std::pair<const Partition*, const Partition*>, SlotMap, PointerPairHash> maps_;
  std::unordered_map<std::pair<const SlotMap*, const SlotMap*>, std::vector<Selection>, PointerPairHash> selections_;
};

/// `tensor` with `rows` rows, repeating its one row if need be.
inline Tensor with_rows(Tensor tensor, size_t rows) {
  const auto count = static_cast<int64_t>(rows);
  return tensor.batch() == count ? std::move(tensor) : tensor.rows(0, count, 0);
}

}  // namespace shardsim::internal
