#include "sim/judges/values/diagnosis.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <numeric>

#include "core/base/random.hpp"
#include "core/layout/pieces.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/values/assembly.hpp"
#include "sim/judges/values/difference.hpp"

namespace shardsim::internal {
namespace {

/// Replicas that agree are no pieces of anything.
bool are_alike_along(const Mesh& mesh, int dim, const Shards& shards, int rank) {
  return std::ranges::all_of(mesh.group(rank, mesh.all_dims()), [&](int member) {
    return !first_difference(shards.on(member), shards.on(mesh.member(member, {dim}, 0)), {});
  });
}

std::string other_placement(const Spec& spec, const Shards& shards, int rank, const Tensor& wanted) {
  const std::vector<std::pair<Placement, std::string_view>> readings{
      {Placement::partial(), "the pieces sum to the right value: a reduction is missing"},
      {Placement::partial(Reduction::Avg), "the pieces average to the right value"},
      {Placement::partial(Reduction::Max), "the largest of the pieces is the right value"},
      {Placement::partial(Reduction::Min), "the smallest of the pieces is the right value"}};
  for (int dim = 0; dim < spec.mesh().ndim(); ++dim) {
    const Placement& declared = spec.placements()[dim];
    if (declared.is_shard() || spec.mesh().shape()[dim] == 1) continue;
    const auto fits = [&](const Placement& reading, int from) {
      Placements placements = spec.placements();
      placements[dim] = reading;
      const bool is_valid =
          (is_floating(spec.dtype()) || !reading.is_partial(Reduction::Avg)) &&
          std::ranges::all_of(placements, [&](const Placement& other) { return partials_mix(reading, other); });
      return is_valid && is_roughly(assemble(spec.with(placements), shards, from).value, wanted);
    };
    const std::string start = fmt::format("\ndeclared {}, but ", to_string(declared));
    const std::string end = fmt::format(" (along {})", spec.mesh().names()[dim]);
    if (declared.is_partial() && fits(Placement::replicate(), rank)) {
      return fmt::format("{}one rank's piece is already the right value{}", start, end);
    }
    if (declared.is_replicate() && are_alike_along(spec.mesh(), dim, shards, rank)) continue;
    for (const auto& [reading, finding] : readings) {
      if (!(reading == declared) && fits(reading, rank)) return fmt::format("{}{}{}", start, finding, end);
    }
  }
  return "";
}

std::string mesh_factor(const Tensor& got, const Tensor& wanted, const Mesh& own, const Mesh& root) {
  std::map<int64_t, std::string> names;
  for (const Mesh* mesh : {&own, &root}) {
    for (int dim = 0; dim < mesh->ndim(); ++dim) {
      if (mesh == &root && std::ranges::count(own.names(), root.names()[dim]) > 0) continue;
      std::string& name = names[mesh->shape()[dim]];
      name += (name.empty() ? "" : " or ") + mesh->names()[dim];
    }
  }
  names.try_emplace(root.world_size(), "the whole mesh");
  for (const auto& [size, name] : names) {
    if (size == 1) continue;
    if (is_roughly(got, wanted * size)) {
      return fmt::format("\ntoo large by the size of {} ({}): something is counted once for each rank", name, size);
    }
    if (is_roughly(got * size, wanted)) {
      return fmt::format("\ntoo small by the size of {} ({}): something is averaged that should be summed", name, size);
    }
  }
  return "";
}

std::string misplaced_shard(const Spec& spec, const Shards& shards, int rank, const Tensor& wanted) {
  if (!spec.layout().pending().empty()) return "";
  const Mesh& mesh = spec.mesh();
  const auto part_of = [&](int member) { return shard_of(wanted, spec.layout().region(mesh.coordinates(member))); };
  const std::vector<int> members = mesh.group(mesh.member(rank, mesh.all_dims(), 0), splitting_dims(spec.layout()));
  const auto wrong = std::ranges::find_if(members, [&](int one) { return !is_roughly(shards.on(one), part_of(one)); });
  if (wrong == members.end() || typical_size(shards.on(*wrong)) == 0) return "";
  for (const int other : members) {
    if (spec.local_shape(other) == spec.local_shape(*wrong) && is_roughly(shards.on(*wrong), part_of(other)))
      return fmt::format("\nrank {} holds rank {}'s shard", *wrong, other);
  }
  return "";
}

/// The slices along `dim`, as the rows of a dense float64 matrix.
Tensor slices_along(const Tensor& x, int dim) {
  return contiguous(cast(reshape(transpose(x, 0, dim), {x.shape()[dim], x.numel() / x.shape()[dim]}), DType::Float64));
}

/// The rows of a matrix, in the order of a weighted sum that tells unlike ones apart.
std::vector<int64_t> rows_in_order(const Tensor& matrix) {
  const int64_t length = matrix.shape()[1];
  std::vector<double> keys(matrix.shape()[0]);
  for (int64_t i = 0; i < matrix.numel(); ++i) {
    const double value = matrix.data<double>()[i];
    if (std::isfinite(value)) keys[i / length] += std::asinh(value) * (1 + Random(i % length).uniform());
  }
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t row) { return keys[row]; });
  return order;
}

std::string permuted_slices(const Tensor& got, const Tensor& wanted) {
  for (int dim = 0; dim < got.ndim(); ++dim) {
    const Tensor ours = slices_along(got, dim);
    const Tensor theirs = slices_along(wanted, dim);
    const std::vector<int64_t> our_order = rows_in_order(ours);
    const std::vector<int64_t> their_order = rows_in_order(theirs);
    const auto matches = [&](int64_t a, int64_t b) {
      return is_roughly(cast(narrow(ours, 0, a, 1), got.dtype()), cast(narrow(theirs, 0, b, 1), got.dtype()));
    };
    if (!std::ranges::equal(our_order, their_order, matches)) continue;
    std::map<int64_t, int64_t> moved;
    for (size_t i = 0; i < our_order.size(); ++i) {
      if (!matches(our_order[i], our_order[i])) moved[our_order[i]] = their_order[i];
    }
    if (moved.empty()) continue;
    const std::string_view noun = dim == 0 ? "row" : got.ndim() == 2 ? "column" : "slice";
    return fmt::format("\nthe {0}s{1} are permuted: {0} {2} holds what belongs in {0} {3}", noun,
                       noun == "slice" ? fmt::format(" of dimension {}", dim) : "", moved.begin()->first,
                       moved.begin()->second);
  }
  return "";
}

std::string same_excess_in_every_row(const Tensor& got, const Tensor& wanted, const Mesh& root) {
  if (!is_floating(got.dtype()) || got.ndim() < 2 || got.numel() <= got.shape().back()) return "";
  const Tensor excess = reshape(cast(got, DType::Float64) - cast(wanted, DType::Float64),
                                {got.numel() / got.shape().back(), got.shape().back()});
  const Tensor first_row = expand(narrow(excess, 0, 0, 1), excess.shape());
  const double slack = std::min(0.1, std::sqrt(epsilon(got.dtype())));
  if (typical_size(first_row) == 0 || first_difference(excess, first_row, {slack, slack * typical_size(first_row)}))
    return "";
  return fmt::format("\nevery row is off by the same amounts, as when a replicated term was summed {} times",
                     root.ndim() == 1 ? std::to_string(root.size()) : "several");
}

}  // namespace

bool is_roughly(const Tensor& got, const Tensor& wanted) {
  const double slack = std::min(0.1, std::sqrt(epsilon(wanted.dtype())));
  return !first_difference(got, wanted, {slack, 3 * slack * typical_size(wanted)});
}

std::string diagnose(const Spec& spec, const Shards& shards, int rank, const Tensor& wanted, const Mesh& root) {
  if (typical_size(wanted) == 0) return "";
  const Tensor got = assemble(spec, shards, rank).value;
  std::string cause = other_placement(spec, shards, rank, wanted) + mesh_factor(got, wanted, spec.mesh(), root);
  if (cause.empty()) cause = misplaced_shard(spec, shards, rank, wanted) + permuted_slices(got, wanted);
  return cause.empty() ? same_excess_in_every_row(got, wanted, root) : cause;
}

}  // namespace shardsim::internal
