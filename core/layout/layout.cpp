#include "core/layout/layout.hpp"

#include <algorithm>

#include "core/base/errors.hpp"

namespace shardsim::internal {
namespace {

void append(Intervals& intervals, Interval next) {
  if (next.size() <= 0) return;
  if (!intervals.empty() && intervals.back().end == next.begin) {
    intervals.back().end = next.end;
  } else {
    intervals.push_back(next);
  }
}

/// What one rank keeps when `size` indices are chunked into `factor` parts, and each part among `count` ranks: the
/// same `piece` of every full part, then its `tail` of the shorter last part.
struct Cut {
  Cut() = default;
  Cut(int64_t size, int64_t factor, int64_t count, int64_t index) {
    if (size == 0) return;
    part = factor == 1 ? size : ceil_div(size, std::min(factor, size));
    full_parts = factor == 1 ? 1 : size / part;
    piece = chunk(part, count, index);
    tail = chunk(size - full_parts * part, count, index);
  }

  int64_t size() const { return full_parts * piece.size() + tail.size(); }

  /// Where the rank's indices `kept` lay before the cut. Takes time in proportion to the answer, not to the factor.
  Intervals before(const Intervals& kept) const {
    Intervals result;
    const int64_t tail_start = full_parts * piece.size();
    for (const Interval& interval : kept) {
      const int64_t stop = std::min(interval.end, tail_start);
      for (int64_t at = interval.begin; at < stop;) {
        const int64_t within = at % piece.size();
        const int64_t length = piece.size() == part ? stop - at : std::min(stop - at, piece.size() - within);
        const int64_t begin = at / piece.size() * part + piece.begin + within;
        append(result, {begin, begin + length});
        at += length;
      }
      const int64_t shift = full_parts * part + tail.begin - tail_start;
      append(result, {std::max(interval.begin, tail_start) + shift, interval.end + shift});
    }
    return result;
  }

  int64_t part = 0;
  int64_t full_parts = 0;
  Interval piece{};
  Interval tail{};
};

struct SizeRange {
  int64_t least;
  int64_t most;
};

/// The extremes of what the splits from `first` on leave of `size` indices of `tensor_dim`. A longer chunk can leave a
/// shorter piece (4 on 3 ranks ends in 0, and 3 in 1), so every distinct length is followed.
SizeRange size_range(const Layout& layout, int tensor_dim, int64_t size, int first = 0) {
  const Layout::Splits& splits = layout.splits();
  while (first < splits.size() && splits[first].tensor_dim != tensor_dim) ++first;
  if (first == splits.size() || size == 0) return {size, size};
  const int64_t factor = splits[first].factor;
  const int64_t count = layout.mesh_shape()[splits[first].mesh_dim];
  const Cut leading(size, factor, count, 0);
  const int64_t short_piece = leading.part / leading.piece.size();
  const int64_t short_tail = leading.tail.size() == 0 ? 0 : size % leading.part / leading.tail.size();
  SizeRange range{size, 0};
  InlineVector<int64_t, 5> seen;
  for (const int64_t index : {int64_t{0}, short_piece, short_piece + 1, short_tail, short_tail + 1}) {
    if (index >= count) continue;
    const int64_t kept = Cut(size, factor, count, index).size();
    if (seen.contains(kept)) continue;
    seen.push_back(kept);
    const SizeRange inner = size_range(layout, tensor_dim, kept, first + 1);
    range = {std::min(range.least, inner.least), std::max(range.most, inner.most)};
  }
  return range;
}

/// Listing a dimension's shards takes memory for each stretch of neighbouring indices, even with no data.
void check_stretches(const Layout& layout, int tensor_dim) {
  constexpr int64_t most_stretches = 1 << 24;
  int64_t size = layout.shape()[tensor_dim];
  if (size <= most_stretches) return;
  double shards = 1;
  double stretches = 0;
  for (const Layout::Split& split : layout.splits()) {
    const int64_t count = layout.mesh_shape()[split.mesh_dim];
    if (split.tensor_dim != tensor_dim) continue;
    const Cut largest(size, split.factor, count, 0);
    shards *= static_cast<double>(count);
    if (largest.size() < size) stretches += shards * static_cast<double>(largest.full_parts);
    size = largest.size();
  }
  if (stretches <= most_stretches) return;
  refuse("{} cuts dimension {} of shape {} into more than the limit of {} pieces", to_string(layout), tensor_dim,
         to_string(layout.shape()), most_stretches);
}

}  // namespace

Interval chunk(int64_t size, int64_t count, int64_t index) {
  if (size == 0) return {0, 0};
  const int64_t step = ceil_div(size, count);
  return {std::min(size, index * step), std::min(size, (index + 1) * step)};
}

Layout::Layout(const Dims& mesh_shape, const Dims& shape, const Placements& placements)
    : mesh_shape_(mesh_shape), shape_(shape) {
  if (std::ssize(placements) != mesh_shape.size()) {
    refuse("a mesh of shape {} needs {} placements, one for each dimension, not {}", to_string(mesh_shape),
           mesh_shape.size(), placements.size());
  }
  placements_ = decltype(placements_)::filled(mesh_shape.size(), Placement::replicate());
  for (int d = 0; d < mesh_shape.size(); ++d) place(d, placements[d]);
  if (std::ranges::none_of(placements, &Placement::has_turn)) return;
  Placements from_start = placements;
  for (const Split& split : splits_) from_start[split.mesh_dim].dim = placements_[split.mesh_dim].dim;
  if (from_start != placements) check_turns(from_start);
  std::ranges::stable_sort(splits_, {}, [&](const Split& split) { return placements[split.mesh_dim].turn; });
}

Placements Layout::placements() const {
  Placements result(placements_.begin(), placements_.end());
  if (std::ranges::is_sorted(splits_, {}, &Split::mesh_dim)) return result;
  for (int d = 0; d < shape_.size(); ++d) {
    const MeshDims order = splitting(d);
    if (std::ranges::is_sorted(order)) continue;
    for (int turn = 0; turn < order.size(); ++turn) result[order[turn]].turn = turn;
  }
  return result;
}

void Layout::place(int mesh_dim, Placement placement) {
  if (placement.is_shard()) {
    if (placement.dim < -shape_.size() || placement.dim >= shape_.size()) {
      refuse("{} shards a dimension that shape {} lacks", to_string(placement), to_string(shape_));
    }
    if (placement.split_factor < 1) refuse("{} needs a split factor of at least 1", to_string(placement));
    if (placement.dim < 0) placement.dim += shape_.size();
    splits_.push_back({mesh_dim, placement.dim, placement.split_factor});
  } else if (placement.is_partial()) {
    for (const Placement& other : placements_) {
      if (partials_mix(other, placement)) continue;
      refuse("{} and {} cannot be pending at once, as the order of the reductions would matter", to_string(other),
             to_string(placement));
    }
  }
  placement.turn = Placement::no_turn;
  placements_[mesh_dim] = placement;
}

MeshDims Layout::pending() const {
  MeshDims dims;
  for (int d = 0; d < placements_.size(); ++d) {
    if (placements_[d].is_partial()) dims.push_back(d);
  }
  return dims;
}

MeshDims Layout::splitting(int tensor_dim) const {
  MeshDims dims;
  for (const Split& split : splits_) {
    if (split.tensor_dim == tensor_dim) dims.push_back(split.mesh_dim);
  }
  return dims;
}

Layout Layout::with(int mesh_dim, const Placement& placement) const {
  Layout result = *this;
  for (int i = 0; i < splits_.size(); ++i) {
    if (splits_[i].mesh_dim == mesh_dim) result.splits_.erase(i);
  }
  result.placements_[mesh_dim] = Placement::replicate();
  result.place(mesh_dim, placement);
  return result;
}

Intervals Layout::held(int tensor_dim, const Dims& coordinates) const {
  check_stretches(*this, tensor_dim);
  InlineVector<Cut, limits::mesh_dims> cuts;
  int64_t size = shape_[tensor_dim];
  for (const Split& split : splits_) {
    if (split.tensor_dim != tensor_dim) continue;
    cuts.push_back(Cut(size, split.factor, mesh_shape_[split.mesh_dim], coordinates[split.mesh_dim]));
    size = cuts.back().size();
  }
  if (size == 0) return {};
  Intervals intervals{{0, size}};
  for (int i = cuts.size() - 1; i >= 0; --i) intervals = cuts[i].before(intervals);
  return intervals;
}

Interval Layout::locate(int tensor_dim, int64_t index, Dims& coordinates) const {
  int64_t size = shape_[tensor_dim];
  Interval stretch{0, size};
  int64_t at = index;
  for (const Split& split : splits_) {
    if (split.tensor_dim != tensor_dim) continue;
    const int64_t count = mesh_shape_[split.mesh_dim];
    coordinates[split.mesh_dim] = 0;
    if (count == 1) continue;
    const Cut leading(size, split.factor, count, 0);
    const int64_t part = at / leading.part;
    const int64_t within = at % leading.part;
    const auto piece_of = [&](const Cut& cut) { return part < cut.full_parts ? cut.piece : cut.tail; };
    coordinates[split.mesh_dim] = within / piece_of(leading).size();
    const Cut own(size, split.factor, count, coordinates[split.mesh_dim]);
    const Interval piece = piece_of(own);
    stretch = {std::max(stretch.begin, index - within + piece.begin),
               std::min(stretch.end, index - within + piece.end)};
    at = part * own.piece.size() + within - piece.begin;
    size = own.size();
  }
  return stretch;
}

Region Layout::region(const Dims& coordinates) const {
  Region result(shape_.size());
  for (int d = 0; d < shape_.size(); ++d) result[d] = held(d, coordinates);
  return result;
}

Dims Layout::local_shape(const Dims& coordinates) const {
  Dims local = shape_;
  for (const Split& split : splits_) {
    int64_t& size = local[split.tensor_dim];
    size = Cut(size, split.factor, mesh_shape_[split.mesh_dim], coordinates[split.mesh_dim]).size();
  }
  return local;
}

Dims Layout::largest_shape() const {
  Dims largest = shape_;
  for (int d = 0; d < shape_.size(); ++d) largest[d] = size_range(*this, d, shape_[d]).most;
  return largest;
}

bool Layout::is_even() const {
  Dims local = shape_;
  for (const Split& split : splits_) {
    const int64_t count = mesh_shape_[split.mesh_dim];
    int64_t& size = local[split.tensor_dim];
    if (count > 1 && (size % split.factor != 0 || size / split.factor % count != 0)) return false;
    size /= count;
  }
  return true;
}

bool Layout::has_empty_shard() const {
  if (splits_.empty()) return false;
  for (int d = 0; d < shape_.size(); ++d) {
    if (size_range(*this, d, shape_[d]).least == 0) return true;
  }
  return false;
}

bool Layout::meets(Condition condition) const {
  if (condition == Condition::Always) return true;
  return condition == Condition::Even ? is_even() : !has_empty_shard();
}

bool operator==(const Layout& a, const Layout& b) {
  if (a.shape_ != b.shape_ || a.mesh_shape_ != b.mesh_shape_ || a.placements_ != b.placements_) return false;
  return a.splits_ == b.splits_ || std::ranges::all_of(a.splits_, [&](const Layout::Split& split) {
           return a.splitting(split.tensor_dim) == b.splitting(split.tensor_dim);
         });
}

std::string to_string(const Layout& layout) { return to_string(layout.placements()); }

}  // namespace shardsim::internal
