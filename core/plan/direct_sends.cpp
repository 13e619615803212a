#include "core/plan/direct_sends.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shardsim::internal {
namespace {

/// Appends the boxes that make up the elements `part` of `box`, in row-major order. Its extents before `dim` are 1.
void add_part_of_box(Piece box, int dim, Interval part, std::vector<Piece>& pieces) {
  const int64_t count = product(box.extent);
  if (part.size() == count) return pieces.push_back(box);
  const int64_t row = count / box.extent[dim];
  while (part.size() > 0) {
    const int64_t first = part.begin / row;
    const int64_t rows = part.begin % row == 0 ? std::max<int64_t>(part.size() / row, 1) : 1;
    const int64_t end = std::min(part.end, (first + rows) * row);
    Piece slab = box;
    slab.source[dim] += first;
    slab.target[dim] += first;
    slab.extent[dim] = rows;
    add_part_of_box(slab, dim + 1, {part.begin - first * row, end - first * row}, pieces);
    part.begin = end;
  }
}

}  // namespace

DirectSends::DirectSends(Mesh from_mesh, Layout from, Mesh to_mesh, Layout to)
    : from_mesh_(std::move(from_mesh)),
      from_(from),
      to_mesh_(std::move(to_mesh)),
      to_(to),
      overlap_(from_, to_),
      splitting_(splitting_dims(from_)),
      holders_(from_mesh_.group_size(splitting_)) {
  std::vector<double> kept(holders_.size());
  for (int rank = 0; rank < from_mesh_.world_size(); ++rank) {
    const int shard = shard_of(rank);
    if (shard >= 0) holders_[shard].push_back(rank);
    if (!to_mesh_.has(rank)) continue;
    const Dims receiver = to_mesh_.coordinates(rank);
    const int64_t own = shard >= 0 ? overlap_.shared(receiver, from_mesh_.coordinates(rank)) : 0;
    if (shard >= 0) kept[shard] += static_cast<double>(own);
    elements_ = std::max(elements_, static_cast<double>(product(to_.local_shape(receiver)) - own));
  }
  const int receivers_of_each = to_mesh_.rank_count() / to_mesh_.group_size(splitting_dims(to_));
  for (size_t shard = 0; shard < holders_.size(); ++shard) {
    const auto size = static_cast<double>(product(from_.local_shape(from_mesh_.coordinates(holders_[shard][0]))));
    const double wanted = size * receivers_of_each - kept[shard];
    elements_ = std::max(elements_, std::ceil(wanted / static_cast<double>(holders_[shard].size())));
  }
}

int DirectSends::shard_at(const Dims& coordinates) const {
  return static_cast<int>(index_along(from_mesh_.shape(), splitting_, coordinates));
}

int DirectSends::shard_of(int rank) const {
  return from_mesh_.has(rank) ? from_mesh_.index_in_group(rank, splitting_) : -1;
}

std::vector<Overlap::Supply> DirectSends::supplies_for(int rank) const {
  if (!to_mesh_.has(rank)) return {};
  return overlap_.supplies(to_mesh_.coordinates(rank), Dims::filled(from_mesh_.ndim(), 0));
}

const DirectSends::Queues& DirectSends::queues() const {
  std::call_once(queued_, [this] {
    queues_.lengths.resize(holders_.size());
    queues_.starts.resize(to_mesh_.world_size());
    for (int rank = 0; rank < to_mesh_.world_size(); ++rank) {
      const int own = shard_of(rank);
      for (const auto& [supplier, elements] : supplies_for(rank)) {
        const int shard = shard_at(supplier);
        queues_.starts[rank].push_back(queues_.lengths[shard]);
        if (shard != own) queues_.lengths[shard] += elements;
      }
    }
  });
  return queues_;
}

std::vector<Piece> DirectSends::pieces_for(int rank) const {
  std::vector<Piece> pieces;
  const std::vector<Overlap::Supply> supplies = supplies_for(rank);
  for (size_t i = 0; i < supplies.size(); ++i) {
    const Dims receiver = to_mesh_.coordinates(rank);
    const int shard = shard_at(supplies[i].coordinates);
    const std::vector<int>& holders = holders_[shard];
    if (shard == shard_of(rank) || holders.size() == 1) {
      overlap_.add_pieces(receiver, supplies[i].coordinates, holders.size() == 1 ? holders[0] : rank, pieces);
      continue;
    }
    std::vector<Piece> boxes;
    overlap_.add_pieces(receiver, supplies[i].coordinates, rank, boxes);
    const int64_t stretch = ceil_div(queues().lengths[shard], std::ssize(holders));
    int64_t place = queues().starts[rank][i];
    for (Piece& box : boxes) {
      for (int64_t done = 0, count = product(box.extent); done < count;) {
        const int64_t taken = std::min(count - done, stretch - place % stretch);
        box.from = holders[place / stretch];
        add_part_of_box(box, 0, {done, done + taken}, pieces);
        done += taken;
        place += taken;
      }
    }
  }
  return pieces;
}

}  // namespace shardsim::internal
