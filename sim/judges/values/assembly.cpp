#include "sim/judges/values/assembly.hpp"

#include <cmath>
#include <functional>
#include <set>
#include <utility>

#include "core/exec/folding.hpp"
#include "core/layout/pieces.hpp"
#include "core/tensor/device.hpp"

namespace shardsim::internal {
namespace {

MeshDims replicated_dims(const Spec& spec) {
  MeshDims dims;
  for (int dim = 0; dim < spec.mesh().ndim(); ++dim) {
    if (spec.placements()[dim].is_replicate()) dims.push_back(dim);
  }
  return dims;
}

/// The inverse of `shard_of`.
void put(const Tensor& whole, const Region& region, const Tensor& shard, int dim = 0) {
  if (dim == whole.ndim()) {
    copy_into(whole, shard);
    return;
  }
  int64_t offset = 0;
  for (const Interval& interval : region[dim]) {
    put(narrow(whole, dim, interval.begin, interval.size()), region, narrow(shard, dim, offset, interval.size()),
        dim + 1);
    offset += interval.size();
  }
}

/// The value that `pieces` are pending, one for each member of a group over the pending dimensions.
Whole reduced(const Spec& spec, Tensors pieces) {
  const MeshDims pending = spec.layout().pending();
  const int64_t divisor = averaged_count(spec.layout(), pending);
  const Placement& partial = spec.placements()[pending[0]];
  Whole whole{cast(fold_pieces(pieces, partial, divisor), spec.dtype())};
  // A Tracker carries the pieces' rounding itself.
  if (partial.is_linear_partial() && is_floating(spec.dtype()) && pieces[0].device()->is_host())
    whole.spread = after_fold(sum_of_sizes(pieces), partial, divisor);
  return whole;
}

/// Reduces what `piece_on` gives for each rank that has a piece of the same elements as `rank`. Gives nothing if that
/// does.
template <class PieceOn>
Whole reduce_pending(const Spec& spec, int rank, const PieceOn& piece_on) {
  const MeshDims pending = spec.layout().pending();
  if (pending.empty()) return {piece_on(rank)};
  Tensors pieces;
  pieces.reserve(spec.mesh().group_size(pending));
  for (const int member : spec.mesh().group(rank, pending)) {
    if (!pieces.emplace_back(piece_on(member)).defined()) return {};
  }
  return reduced(spec, std::move(pieces));
}

/// How many rows of its block lie between neighbours along each split, from the shard of `corner` on, if that is the
/// same everywhere.
std::optional<Dims> row_steps(const Spec& spec, const SlotMap& map, int corner) {
  const Layout::Splits& splits = spec.layout().splits();
  const MeshDims dims = splitting_dims(spec.layout());
  const Dims& counts = spec.layout().mesh_shape();
  Dims steps = Dims::filled(splits.size(), 0);
  Dims place = steps;
  int64_t row = map.row_of(corner);
  for (int index = 1, reached = splits.size(), size = spec.mesh().group_size(dims); index < size; ++index) {
    int split = splits.size() - 1;
    for (; ++place[split] == counts[dims[split]]; --split) row -= (std::exchange(place[split], 0) - 1) * steps[split];
    const int member = spec.mesh().member(corner, dims, index);
    if (split < reached) steps[reached = split] = map.row_of(member) - row;
    row += steps[split];
    if (map.block_of(member) != map.block_of(corner) || map.row_of(member) != row) return std::nullopt;
  }
  return steps;
}

/// The shards from that of `corner` on, joined in one copy or none, if they are equal tiles and one view can walk them
/// all. Otherwise it is undefined.
Tensor joined_at_once(const Spec& spec, const Shards& shards, int corner) {
  const Layout& layout = spec.layout();
  const Layout::Splits& splits = layout.splits();
  const auto is_strided = [](const Layout::Split& split) { return split.factor > 1; };
  if (splits.size() + spec.shape().size() > limits::tensor_dims || std::ranges::any_of(splits, is_strided) ||
      !layout.is_even()) {
    return {};
  }
  const std::optional<Dims> steps = row_steps(spec, *shards.map, corner);
  if (!steps) return {};
  const Tensor& block = shards.blocks[shards.map->block_of(corner)];
  Dims shape;
  Dims strides;
  for (int dim = 0; dim < block.ndim(); ++dim) {
    for (int i = 0; i < splits.size(); ++i) {
      if (splits[i].tensor_dim != dim) continue;
      shape.push_back(layout.mesh_shape()[splits[i].mesh_dim]);
      strides.push_back((*steps)[i] * block.batch_stride());
    }
    shape.push_back(block.shape()[dim]);
    strides.push_back(block.strides()[dim]);
  }
  return reshape(shards.on(corner).strided(shape, strides), spec.shape());
}

Whole joined_shard_by_shard(const Spec& spec, const Shards& shards, int first) {
  const Mesh& mesh = spec.mesh();
  Whole whole{Tensor::empty(spec.shape(), spec.dtype(), shards.on(first).device())};
  for (const int member : mesh.group(first, splitting_dims(spec.layout()))) {
    const Region region = spec.layout().region(mesh.coordinates(member));
    const Whole part = reduce_pending(spec, member, std::bind_front(&Shards::on, &shards));
    put(whole.value, region, part.value);
    if (!part.spread.defined()) continue;
    if (!whole.spread.defined()) whole.spread = Tensor::empty(spec.shape(), part.spread.dtype(), whole.value.device());
    put(whole.spread, region, part.spread);
  }
  return whole;
}

}  // namespace

Whole assemble(const Spec& spec, const Shards& shards, int rank) {
  const int first = spec.mesh().member(rank, spec.mesh().all_dims(), 0);
  if (spec.layout().splits().empty()) return reduce_pending(spec, first, std::bind_front(&Shards::on, &shards));
  Whole whole = reduce_pending(spec, first, [&](int corner) { return joined_at_once(spec, shards, corner); });
  if (!whole.value.defined()) whole = joined_shard_by_shard(spec, shards, first);
  return whole;
}

bool is_assembled_in(const Tensor& whole, const Spec& spec, const Shards& shards, int rank) {
  const Mesh& mesh = spec.mesh();
  if (!spec.layout().pending().empty() || whole.shape() != spec.shape()) return false;
  const int first = mesh.member(rank, mesh.all_dims(), 0);
  return std::ranges::all_of(mesh.group(first, splitting_dims(spec.layout())), [&](int member) {
    return is_known_identical(shards.on(member), shard_of(whole, spec.layout().region(mesh.coordinates(member))));
  });
}

std::vector<std::pair<int, int>> replicas_to_compare(World& world, const Spec& spec, const Shards& shards) {
  const Partition* slots = shards.map->slots;
  if (std::ranges::none_of(spec.placements(), &Placement::is_replicate)) return {};
  const Partition* replicas =
      world.overlap(world.groups(spec.mesh(), replicated_dims(spec))->partition, world.support(slots));
  std::vector<std::pair<int, int>> pairs;
  if (world.overlap(replicas, slots) == replicas) return pairs;
  std::set<std::pair<int, int>> slot_pairs;
  for (const int other : world.overlap(replicas, slots)->first_rank) {
    const int rank = replicas->first_rank[replicas->class_of[other]];
    if (rank != other && slot_pairs.emplace(slots->class_of[rank], slots->class_of[other]).second)
      pairs.emplace_back(rank, other);
  }
  return pairs;
}

int holder_of(const Spec& spec, const Dims& element, int rank) {
  const Mesh& mesh = spec.mesh();
  const auto holds = [&](int member) {
    for (int dim = 0; dim < element.size(); ++dim) {
      const auto has = [&](const Interval& held) { return held.begin <= element[dim] && element[dim] < held.end; };
      if (std::ranges::none_of(spec.layout().held(dim, mesh.coordinates(member)), has)) return false;
    }
    return true;
  };
  const std::vector<int> members = mesh.group(rank, mesh.all_dims());
  return *std::ranges::find_if(members, holds);
}

Dims whole_element(const Spec& spec, const Dims& local_element, int rank) {
  Dims element = local_element;
  for (int dim = 0; dim < element.size(); ++dim) {
    for (const Interval& held : spec.layout().held(dim, spec.mesh().coordinates(rank))) {
      if (element[dim] < held.size()) {
        element[dim] += held.begin;
        break;
      }
      element[dim] -= held.size();
    }
  }
  return element;
}

}  // namespace shardsim::internal
