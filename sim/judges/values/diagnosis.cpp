#include "sim/judges/values/diagnosis.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

/// Loose: it only picks the explanation of a failure that is already certain.
bool is_close(const Tensor& got, const Tensor& wanted) {
  const double slack = std::min(0.1, std::sqrt(epsilon(wanted.dtype())));
  return !first_difference(got, wanted, {slack, slack * typical_size(wanted)});
}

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
      return is_valid && is_close(assemble(spec.with(placements), shards, from).value, wanted);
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
    if (is_close(got, wanted * size)) {
      return fmt::format("\ntoo large by the size of {} ({}): something is counted once for each rank", name, size);
    }
    if (is_close(got * size, wanted)) {
      return fmt::format("\ntoo small by the size of {} ({}): something is averaged that should be summed", name, size);
    }
  }
  return "";
}

}  // namespace

std::string diagnose(const Spec& spec, const Shards& shards, int rank, const Tensor& wanted, const Mesh& root) {
  if (typical_size(wanted) == 0) return "";
  return other_placement(spec, shards, rank, wanted) +
         mesh_factor(assemble(spec, shards, rank).value, wanted, spec.mesh(), root);
}

}  // namespace shardsim::internal
