#pragma once

#include "core/exec/backend.hpp"
#include "core/exec/shards.hpp"

namespace shardsim::internal {

/// A world's ranks as they lie on a backend.
class Machine {
 public:
  /// Without `share_slots` every rank stores and computes its own shard, which tests use as a cross-check.
  Machine(World& world, SlotMaps& maps, Backend& backend, bool share_slots = true)
      : world(world),
        maps(maps),
        backend(backend),
        owners_(world.partition_by([&](int rank) { return owner_of(rank); })),
        share_slots_(share_slots) {}

  int owner_of(int rank) const { return backend.owner_of(rank, world.size()); }
  Device* device_of(int rank) const { return backend.device(owner_of(rank)); }

  /// The map for a result whose shards have up to `elements` elements.
  const SlotMap* place(const Partition* slots, const Partition* blocks, int64_t elements) const {
    // Batching saves a launch for each rank, but copies an operand for each slot that shares it.
    constexpr int64_t largest_batched = 1 << 14;
    if (!share_slots_) slots = world.overlap(slots, world.each_alone());
    blocks = world.overlap(blocks, owners_);
    return maps.get(slots, elements > largest_batched ? world.overlap(slots, blocks) : blocks);
  }

  World& world;
  SlotMaps& maps;
  Backend& backend;

 private:
  const Partition* owners_;
  bool share_slots_;
};

}  // namespace shardsim::internal
