#include "sim/judges/moves/arrival_check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/exec/folding.hpp"
#include "core/tensor/element.hpp"
#include "sim/runtime/leaf_source.hpp"

namespace shardsim::internal {
namespace {

/// Pieces reduce exactly, but for an average or a norm. The largest element bounds every piece's size.
double rounding_allowed(const Spec& from, const Spec& to) {
  const auto rounds = [](const Placement& placement) {
    return placement.is_partial(Reduction::Avg) || placement.is_partial(Reduction::Norm);
  };
  if (std::ranges::none_of(from.placements(), rounds) && std::ranges::none_of(to.placements(), rounds)) return 0;
  const double relative =
      8 * epsilon(to.dtype()) + std::max(from.mesh().size(), to.mesh().size()) * epsilon(compute_type(to.dtype()));
  return relative * static_cast<double>(marked_elements(to).first);
}

/// The flat position of the first element where two tensors of one shape and dtype differ.
std::optional<int64_t> first_unequal(const Tensor& a, const Tensor& b, double allowed) {
  const DType dtype = compute_type(a.dtype());
  const Tensor x = contiguous(cast(a, dtype));
  const Tensor y = contiguous(cast(b, dtype));
  return visit_compute_type(dtype, [&]<class T>(T) -> std::optional<int64_t> {
    const T* end = x.data<T>() + x.numel();
    const auto agree = [&](T one, T other) {
      return one == other || (std::isnan(one) && std::isnan(other)) ||
             std::abs(static_cast<double>(one) - static_cast<double>(other)) <= allowed;
    };
    const T* found = std::mismatch(static_cast<const T*>(x.data<T>()), end, y.data<T>(), agree).first;
    return found == end ? std::nullopt : std::optional(found - x.data<T>());
  });
}

/// The index in the whole tensor of a shard's element.
Dims whole_index(const Spec& spec, int rank, int64_t position) {
  const Region region = spec.layout().region(spec.mesh().coordinates(rank));
  Dims index = unravel(position, spec.local_shape(rank));
  for (int dim = 0; dim < index.size(); ++dim) {
    auto interval = region[dim].begin();
    for (; index[dim] >= interval->size(); ++interval) index[dim] -= interval->size();
    index[dim] += interval->begin;
  }
  return index;
}

int first_holder(const Spec& spec, const Dims& index) {
  const auto holds = [&](int rank) {
    if (!spec.mesh().has(rank)) return false;
    const Region region = spec.layout().region(spec.mesh().coordinates(rank));
    for (int dim = 0; dim < index.size(); ++dim) {
      const auto covers = [&](const Interval& held) { return held.begin <= index[dim] && index[dim] < held.end; };
      if (std::ranges::none_of(region[dim], covers)) return false;
    }
    return true;
  };
  int rank = 0;
  while (!holds(rank)) ++rank;
  return rank;
}

/// The index of the element that holds `value`, if one does.
std::optional<Dims> element_holding(const Spec& spec, Scalar value) {
  const int64_t flat = value.integer() == marked_elements(spec).first ? 0 : value.integer();
  if (static_cast<double>(value.integer()) != value.real() || value.real() <= 0 || flat >= product(spec.shape()))
    return std::nullopt;
  return unravel(flat, spec.shape());
}

std::string describe_origin(const Spec& from, Scalar value) {
  const std::string text = to_string(value, from.dtype());
  if (!from.layout().pending().empty()) {
    return fmt::format("the source is pending a reduction, so {} may be a piece that was not reduced, or reduced twice",
                       text);
  }
  const std::optional<Dims> index = element_holding(from, value);
  if (!index) return fmt::format("{} is {}no element of the tensor", text, value.real() == 0 ? "padding, and " : "");
  return fmt::format("{} is element {}, which started on rank {}", text, to_string(*index), first_holder(from, *index));
}

std::string describe_place(const Spec& to, int rank, int64_t position) {
  return fmt::format("at {} of its shard, where element {} belongs", to_string(unravel(position, to.local_shape(rank))),
                     to_string(whole_index(to, rank, position)));
}

std::optional<Failure> check_replicas(World& world, const Spec& from, const Spec& to, const Shards& shards) {
  MeshDims replicated;
  for (int dim = 0; dim < to.mesh().ndim(); ++dim) {
    if (to.placements()[dim].is_replicate()) replicated.push_back(dim);
  }
  const Partition* replicas = world.groups(to.mesh(), replicated)->partition;
  for (const int rank : world.overlap(replicas, shards.map->slots)->first_rank) {
    const int first = replicas->first_rank[replicas->class_of[rank]];
    if (rank == first) continue;
    const std::optional<int64_t> position = first_unequal(shards.on(first), shards.on(rank), 0);
    if (!position) continue;
    const Scalar theirs = shards.on(first).at(*position);
    const Scalar ours = shards.on(rank).at(*position);
    const bool ours_is_right = element_holding(to, ours) == whole_index(to, rank, *position);
    return Failure{FailureKind::ReplicaMismatch, "",
                   fmt::format("rank {} has {} {}, but its replica on rank {} has {}\n{}", rank,
                               to_string(ours, to.dtype()), describe_place(to, rank, *position), first,
                               to_string(theirs, to.dtype()), describe_origin(from, ours_is_right ? theirs : ours))};
  }
  return std::nullopt;
}

/// A rank's shard, or what its group's pieces reduce to.
Tensor value_on(const Spec& to, const Groups& pending, const Shards& shards, int rank) {
  const MeshDims& dims = pending.axes->dims;
  if (dims.empty()) return shards.on(rank);
  Tensors pieces;
  for (const int member : pending.members(rank)) pieces.push_back(shards.on(member));
  const Placement& partial = to.placements()[dims[0]];
  return cast(fold_pieces(pieces, partial, averaged_count(to.layout(), dims)), to.dtype());
}

std::optional<Failure> check_values(World& world, const Spec& from, const Spec& to, const Shards& shards) {
  const Groups& pending = *world.groups(to.mesh(), to.layout().pending());
  Placements reduced = to.placements();
  for (const int dim : pending.axes->dims) reduced[dim] = Placement::replicate();
  const LeafSource belongs = leaf_source(world, to.with(reduced), marked_elements(to));
  const double allowed = rounding_allowed(from, to);
  for (const int rank : world.overlap(world.alike_groups(shards.map->slots, pending), belongs.varies)->first_rank) {
    const Tensor found = value_on(to, pending, shards, rank);
    const Tensor wanted = belongs.load.source({&rank, 1});
    const std::optional<int64_t> position = first_unequal(found, wanted, allowed);
    if (!position) continue;
    const std::string holder = pending.axes->dims.empty()
                                   ? fmt::format("rank {} has", rank)
                                   : fmt::format("the pieces of rank {}'s group over {} give", rank, pending.name);
    return Failure{FailureKind::ValueMismatch, "",
                   fmt::format("{} {} and not {} {}\n{}", holder, to_string(found.at(*position), to.dtype()),
                               to_string(wanted.at(*position), to.dtype()), describe_place(to, rank, *position),
                               describe_origin(from, found.at(*position)))};
  }
  return std::nullopt;
}

}  // namespace

bool tells_elements_apart(const Spec& from, const Spec& to) {
  const auto largest = static_cast<double>(marked_elements(to).first);
  if (is_floating(to.dtype())) return largest <= 2 / epsilon(to.dtype()) && rounding_allowed(from, to) < 0.5;
  return to.dtype() != DType::Bool && largest <= static_cast<double>(facts_of(to.dtype()).highest);
}

std::optional<Failure> check_shapes(World& world, const Spec& to, const Shapes& shapes) {
  const std::shared_ptr<const Shapes> wanted = world.shapes(to.mesh(), to.layout());
  for (const int rank :
       world.overlap(world.overlap(shapes.classes, wanted->classes), world.ranks_of(to.mesh()))->first_rank) {
    if (shapes.on(rank) == wanted->on(rank)) continue;
    // A rank whose shard is empty need not be sent anything.
    if (shapes.on(rank) == shape_of_nothing(to.shape()) && product(wanted->on(rank)) == 0) continue;
    return Failure{FailureKind::ShapeMismatch, "",
                   fmt::format("rank {} ends with shape {}, and its shard of the target has {}", rank,
                               to_string(shapes.on(rank)), to_string(wanted->on(rank)))};
  }
  return std::nullopt;
}

std::optional<Failure> check_elements(World& world, const Spec& from, const Spec& to, const Shards& shards) {
  std::optional<Failure> failure = check_replicas(world, from, to, shards);
  return failure ? failure : check_values(world, from, to, shards);
}

std::optional<Failure> check_expected_shards(const Spec& from, const Spec& to, const Shards& shards,
                                             const ShardValues& expected) {
  for (int rank = 0; rank < to.mesh().world_size(); ++rank) {
    const Tensor found = to.mesh().has(rank) ? shards.on(rank) : Tensor::of({0}, to.dtype(), {});
    if (found.numel() != static_cast<int64_t>(expected[rank].size())) {
      return Failure{
          FailureKind::Expectation, "",
          fmt::format("rank {} has {} elements, and {} were expected", rank, found.numel(), expected[rank].size())};
    }
    // An integer dtype would cut a fraction off what is expected, and so hide the difference.
    const DType dtype = is_floating(to.dtype()) ? to.dtype() : DType::Float64;
    const Tensor wanted = Tensor::of(found.shape(), dtype, expected[rank]);
    if (const auto position = first_unequal(cast(found, dtype), wanted, rounding_allowed(from, to))) {
      return Failure{FailureKind::Expectation, "",
                     fmt::format("rank {} has {} at {} of its shard, and {} was expected", rank,
                                 to_string(found.at(*position), to.dtype()),
                                 to_string(unravel(*position, found.shape())), to_string(expected[rank][*position]))};
    }
  }
  return std::nullopt;
}

}  // namespace shardsim::internal
