#include "core/exec/shards.hpp"

#include "core/tensor/math.hpp"

namespace shardsim::internal {

const SlotMap* SlotMaps::get(const Partition* slots, const Partition* blocks) {
  slots = world_.overlap(slots, blocks);
  blocks = world_.overlap(blocks, world_.support(slots));
  const auto [entry, is_new] = maps_.try_emplace({slots, blocks});
  SlotMap& map = entry->second;
  if (is_new) {
    map.slots = slots;
    map.blocks = blocks;
    map.ranks_of_block.resize(blocks->count());
    for (const int rank : slots->first_rank) {
      std::vector<int>& rows = map.ranks_of_block[map.block_of(rank)];
      map.row_of_slot.push_back(static_cast<int>(rows.size()));
      rows.push_back(rank);
    }
  }
  return &map;
}

Tensor SlotMaps::rows_for(const Shards& source, const SlotMap* target, int block) {
  if (source.map == target) return source.blocks[block];
  std::vector<Selection>& selections = selections_[{source.map, target}];
  if (selections.empty()) {
    for (const std::vector<int>& ranks : target->ranks_of_block) {
      Selection& selection = selections.emplace_back(Selection{source.map->block_of(ranks[0])});
      std::vector<int64_t>& rows = selection.rows;
      for (const int rank : ranks) rows.push_back(source.map->row_of(rank));
      selection.step = rows.size() > 1 ? rows[1] - rows[0] : 0;
      for (size_t i = 2; i < rows.size() && selection.step; ++i) {
        if (rows[i] - rows[i - 1] != *selection.step) selection.step.reset();
      }
    }
  }
  const auto& [from, rows, step] = selections[block];
  if (!step) return take_rows(source.blocks[from], rows);
  if (*step == 0) return source.blocks[from].rows(rows[0]);
  return source.blocks[from].rows(rows[0], static_cast<int64_t>(rows.size()), *step);
}

Shards SlotMaps::restricted(const Shards& source, Ranks ranks) {
  if (ranks == world_.everyone()) return source;
  Shards result{get(world_.overlap(source.map->slots, ranks), source.map->blocks)};
  for (int block = 0; block < result.map->blocks->count(); ++block) {
    result.blocks.push_back(rows_for(source, result.map, block));
  }
  return result;
}

Shards SlotMaps::merged(std::vector<Shards> parts) {
  if (parts.size() == 1) return std::move(parts[0]);
  std::vector<const Partition*> slots;
  std::vector<const Partition*> blocks;
  for (const Shards& part : parts) {
    slots.push_back(part.map->slots);
    blocks.push_back(part.map->blocks);
  }
  Shards result{get(world_.overlay(slots), world_.overlay(blocks))};
  result.blocks.resize(result.map->blocks->count());
  for (Shards& part : parts) {
    for (size_t block = 0; block < part.blocks.size(); ++block) {
      result.blocks[result.map->block_of(part.map->blocks->first_rank[block])] = std::move(part.blocks[block]);
    }
  }
  return result;
}

}  // namespace shardsim::internal
