#include "core/plan/overlap.hpp"

#include <algorithm>
#include <map>

namespace shardsim::internal {

int64_t index_along(const Dims& mesh_shape, const MeshDims& dims, const Dims& coordinates) {
  int64_t index = 0;
  for (const int dim : dims) index = index * mesh_shape[dim] + coordinates[dim];
  return index;
}

void set_along(const Dims& mesh_shape, const MeshDims& dims, int64_t index, Dims& coordinates) {
  for (int i = dims.size() - 1; i >= 0; --i) {
    coordinates[dims[i]] = index % mesh_shape[dims[i]];
    index /= mesh_shape[dims[i]];
  }
}

int64_t count_along(const Dims& mesh_shape, const MeshDims& dims) {
  int64_t count = 1;
  for (const int dim : dims) count *= mesh_shape[dim];
  return count;
}

Overlap::Overlap(const Layout& from, const Layout& to) : from_mesh_(from.mesh_shape()), to_mesh_(to.mesh_shape()) {
  for (int dim = 0; dim < from.shape().size(); ++dim) axes_.push_back(compare(from, to, dim));
  if (product(from.shape()) == 0 || !(from_mesh_ == to_mesh_)) return;
  for (int mesh_dim = 0; mesh_dim < from_mesh_.size(); ++mesh_dim) {
    const Placement& placement = from.placement(mesh_dim);
    if (placement.is_shard() && must_cross(axes_[placement.dim], mesh_dim)) crossed_.push_back(mesh_dim);
  }
}

Overlap::Axis Overlap::compare(const Layout& from, const Layout& to, int tensor_dim) const {
  Axis axis{from.splitting(tensor_dim), to.splitting(tensor_dim)};
  struct Stretch {
    Interval interval;
    int64_t holder;
    int64_t offset;
  };
  std::vector<Stretch> stretches;
  Dims coordinates = Dims::filled(from_mesh_.size(), 0);
  for (int64_t holder = 0; holder < count_along(from_mesh_, axis.from_dims); ++holder) {
    set_along(from_mesh_, axis.from_dims, holder, coordinates);
    int64_t offset = 0;
    for (const Interval& interval : from.held(tensor_dim, coordinates)) {
      stretches.push_back({interval, holder, offset});
      offset += interval.size();
    }
  }
  const auto end_of = [](const Stretch& stretch) { return stretch.interval.end; };
  std::ranges::sort(stretches, {}, end_of);

  coordinates = Dims::filled(to_mesh_.size(), 0);
  axis.holders.resize(count_along(to_mesh_, axis.to_dims));
  for (size_t shard = 0; shard < axis.holders.size(); ++shard) {
    set_along(to_mesh_, axis.to_dims, static_cast<int64_t>(shard), coordinates);
    std::map<int64_t, Holder> holders;
    int64_t offset = 0;
    for (const Interval& wanted : to.held(tensor_dim, coordinates)) {
      for (auto stretch = std::ranges::upper_bound(stretches, wanted.begin, {}, end_of);
           stretch != stretches.end() && stretch->interval.begin < wanted.end; ++stretch) {
        const int64_t begin = std::max(wanted.begin, stretch->interval.begin);
        const int64_t length = std::min(wanted.end, stretch->interval.end) - begin;
        Holder& holder = holders.try_emplace(stretch->holder, Holder{stretch->holder, 0}).first->second;
        holder.runs.push_back({stretch->offset + begin - stretch->interval.begin, offset, length});
        holder.length += length;
        offset += length;
      }
    }
    axis.lengths.push_back(offset);
    for (auto& [index, holder] : holders) axis.holders[shard].push_back(std::move(holder));
  }
  return axis;
}

bool Overlap::must_cross(const Axis& axis, int mesh_dim) const {
  if (!axis.to_dims.contains(mesh_dim)) return from_mesh_[mesh_dim] > 1;
  Dims receiver = Dims::filled(from_mesh_.size(), 0);
  Dims supplier = receiver;
  for (size_t shard = 0; shard < axis.holders.size(); ++shard) {
    set_along(to_mesh_, axis.to_dims, static_cast<int64_t>(shard), receiver);
    for (const Holder& holder : axis.holders[shard]) {
      set_along(from_mesh_, axis.from_dims, holder.index, supplier);
      if (supplier[mesh_dim] != receiver[mesh_dim]) return true;
    }
  }
  return false;
}

const std::vector<Overlap::Holder>& Overlap::holders_for(const Axis& axis, const Dims& receiver) const {
  return axis.holders[index_along(to_mesh_, axis.to_dims, receiver)];
}

const Overlap::Holder* Overlap::holder_at(const Axis& axis, const Dims& receiver, const Dims& supplier) const {
  const std::vector<Holder>& holders = holders_for(axis, receiver);
  const int64_t index = index_along(from_mesh_, axis.from_dims, supplier);
  const auto found = std::ranges::lower_bound(holders, index, {}, &Holder::index);
  return found != holders.end() && found->index == index ? &*found : nullptr;
}

int64_t Overlap::largest_supply() const {
  int64_t elements = 1;
  for (const Axis& axis : axes_) {
    int64_t longest = 0;
    for (const std::vector<Holder>& holders : axis.holders) {
      for (const Holder& holder : holders) longest = std::max(longest, holder.length);
    }
    elements *= longest;
  }
  return elements;
}

int64_t Overlap::most_suppliers() const {
  int64_t suppliers = 1;
  for (const Axis& axis : axes_) {
    size_t most = 0;
    for (const std::vector<Holder>& holders : axis.holders) most = std::max(most, holders.size());
    suppliers *= static_cast<int64_t>(most);
  }
  return suppliers;
}

int64_t Overlap::shared(const Dims& receiver, const Dims& supplier) const {
  int64_t elements = 1;
  for (const Axis& axis : axes_) {
    const Holder* holder = holder_at(axis, receiver, supplier);
    elements *= holder != nullptr ? holder->length : 0;
  }
  return elements;
}

int64_t Overlap::lacking(const Dims& coordinates) const {
  int64_t wanted = 1;
  for (const Axis& axis : axes_) wanted *= axis.lengths[index_along(to_mesh_, axis.to_dims, coordinates)];
  return wanted - shared(coordinates, coordinates);
}

std::vector<Overlap::Supply> Overlap::supplies(const Dims& receiver, const Dims& nearest) const {
  std::vector<Supply> supplies{{nearest, 1}};
  for (const Axis& axis : axes_) {
    std::vector<Supply> refined;
    for (const Supply& supply : supplies) {
      for (const Holder& holder : holders_for(axis, receiver)) {
        refined.push_back({supply.coordinates, supply.elements * holder.length});
        set_along(from_mesh_, axis.from_dims, holder.index, refined.back().coordinates);
      }
    }
    supplies = std::move(refined);
  }
  return supplies;
}

void Overlap::add_pieces(const Dims& receiver, const Dims& supplier, int from, std::vector<Piece>& pieces) const {
  InlineVector<const Holder*, limits::tensor_dims + 2> holders;
  Dims counts;
  for (const Axis& axis : axes_) {
    holders.push_back(holder_at(axis, receiver, supplier));
    if (holders.back() == nullptr) return;
    counts.push_back(static_cast<int64_t>(holders.back()->runs.size()));
  }
  for (int64_t index = 0; index < product(counts); ++index) {
    const Dims choice = unravel(index, counts);
    Piece& piece = pieces.emplace_back(Piece{from});
    for (int dim = 0; dim < holders.size(); ++dim) {
      const Run& run = holders[dim]->runs[choice[dim]];
      piece.source.push_back(run.source);
      piece.target.push_back(run.target);
      piece.extent.push_back(run.length);
    }
  }
}

}  // namespace shardsim::internal
