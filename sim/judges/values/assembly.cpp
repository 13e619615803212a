#include "sim/judges/values/assembly.hpp"

#include <cmath>
#include <set>

#include "core/exec/folding.hpp"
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

Whole reduce_pending(const Spec& spec, const Shards& shards, int rank) {
  const MeshDims pending = spec.layout().pending();
  if (pending.empty()) return {shards.on(rank)};
  const int64_t divisor = averaged_count(spec.layout(), pending);
  const Placement& partial = spec.placements()[pending[0]];
  const std::vector<int> members = spec.mesh().group(rank, pending);
  Tensors pieces;
  pieces.reserve(members.size());
  for (const int member : members) pieces.push_back(shards.on(member));
  Whole whole{cast(fold_pieces(pieces, partial, divisor), spec.dtype())};
  // A Tracker carries the pieces' rounding itself.
  if (partial.is_linear_partial() && is_floating(spec.dtype()) && pieces[0].device()->is_host()) {
    for (Tensor& piece : pieces) piece = abs(piece);
    whole.spread = fold_pieces(pieces, partial, divisor);
  }
  return whole;
}

}  // namespace

Whole assemble(const Spec& spec, const Shards& shards, int rank) {
  const Mesh& mesh = spec.mesh();
  const int first = mesh.member(rank, mesh.all_dims(), 0);
  if (spec.layout().splits().empty()) return reduce_pending(spec, shards, first);
  Whole whole{Tensor::empty(spec.shape(), spec.dtype(), shards.on(first).device())};
  for (const int member : mesh.group(first, splitting_dims(spec.layout()))) {
    const Region region = spec.layout().region(mesh.coordinates(member));
    const Whole part = reduce_pending(spec, shards, member);
    put(whole.value, region, part.value);
    if (!part.spread.defined()) continue;
    if (!whole.spread.defined()) whole.spread = Tensor::empty(spec.shape(), part.spread.dtype(), whole.value.device());
    put(whole.spread, region, part.spread);
  }
  return whole;
}

std::vector<std::pair<int, int>> replicas_to_compare(World& world, const Spec& spec, const Shards& shards) {
  const Partition* slots = shards.map->slots;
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
