#include "sim/report/pictures/provenance.hpp"

#include <map>

namespace shardsim::internal {

Provenance::Provenance(const Spec& source) : by_rank_(source.mesh().world_size()) {
  auto most_blocks = static_cast<double>(by_rank_.size());
  for (const Layout::Split& split : source.layout().splits()) {
    most_blocks *= static_cast<double>(std::min(split.factor, source.shape()[split.tensor_dim]));
  }
  if (most_blocks > static_cast<double>(budget_)) budget_ = -1;
  for (int rank = 0; rank < std::ssize(by_rank_) && budget_ >= 0; ++rank) {
    if (!source.mesh().has(rank)) continue;
    const Region region = source.layout().region(source.mesh().coordinates(rank));
    Blocks blocks{{}};
    for (const Intervals& along : region) {
      Blocks longer;
      for (const Block& block : blocks) {
        int64_t packed = 0;
        for (const Interval& interval : along) {
          Block& next = longer.emplace_back(block);
          next.whole.push_back(interval.begin);
          next.own.push_back(std::exchange(packed, packed + interval.size()));
          next.extent.push_back(interval.size());
        }
      }
      blocks = std::move(longer);
    }
    by_rank_[rank] = std::move(blocks);
  }
}

void Provenance::carry(const Block& block, const Piece& piece, Blocks& arrived) {
  Block part = block;
  for (int dim = 0; dim < block.extent.size(); ++dim) {
    const int64_t begin = std::max(block.own[dim], piece.source[dim]);
    const int64_t end = std::min(block.own[dim] + block.extent[dim], piece.source[dim] + piece.extent[dim]);
    if (begin >= end) return;
    part.whole[dim] += begin - block.own[dim];
    part.own[dim] = piece.target[dim] + begin - piece.source[dim];
    part.extent[dim] = end - begin;
  }
  arrived.push_back(part);
}

bool Provenance::follow(const std::function<std::vector<Piece>(int rank)>& pieces_for) {
  if (budget_ < 0) return false;
  std::vector<Blocks> next(by_rank_.size());
  for (int rank = 0; rank < std::ssize(next); ++rank) {
    for (const Piece& piece : pieces_for(rank)) {
      budget_ -= 1 + std::ssize(by_rank_[piece.from]);
      if (budget_ < 0) return false;
      for (const Block& block : by_rank_[piece.from]) carry(block, piece, next[rank]);
    }
  }
  by_rank_ = std::move(next);
  return true;
}

std::vector<std::vector<Box>> Provenance::boxes() const {
  std::vector<std::vector<Box>> boxes(by_rank_.size());
  for (size_t rank = 0; rank < boxes.size(); ++rank) {
    for (const Block& block : by_rank_[rank]) boxes[rank].push_back({block.whole, block.extent});
  }
  return boxes;
}

bool Provenance::is_in_order(int rank, const Dims& shape) const {
  const Blocks& blocks = by_rank_[rank];
  int64_t elements = 0;
  for (const Block& block : blocks) elements += product(block.extent);
  if (elements != product(shape)) return false;
  // Along each dimension, a block's distance from its place in the whole never falls, and blocks that overlap share it.
  for (int dim = 0; dim < shape.size(); ++dim) {
    std::multimap<int64_t, const Block*> by_place;
    for (const Block& block : blocks) by_place.emplace(block.own[dim], &block);
    int64_t distance = 0;
    int64_t covered = 0;
    for (const auto& [place, block] : by_place) {
      const int64_t own_distance = block->whole[dim] - place;
      if (own_distance < distance || (place < covered && own_distance != distance)) return false;
      distance = own_distance;
      covered = std::max(covered, place + block->extent[dim]);
    }
  }
  return true;
}

}  // namespace shardsim::internal
