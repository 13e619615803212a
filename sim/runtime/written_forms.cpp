#include "sim/runtime/written_forms.hpp"

#include <algorithm>

#include "core/exec/folding.hpp"

namespace shardsim::internal {

Placements placements_on(const Mesh& mesh, const WrittenPlacements& written) {
  Placements placements(mesh.ndim());
  if (const auto* listed = std::get_if<Placements>(&written.given)) {
    placements = *listed;
  } else {
    for (const WrittenPlacements::ByName& named : std::get<std::vector<WrittenPlacements::ByName>>(written.given)) {
      placements[named.origin.blame([&] { return mesh.dim_named(named.mesh_dim); })] = named.placement;
    }
  }
  Placements unsharded = placements;
  std::ranges::replace_if(unsharded, &Placement::is_shard, Placement::replicate());
  written.origin.blame([&] { check_turns(placements); });
  written.origin.blame([&] { return Layout(mesh.shape(), {}, unsharded); });
  return placements;
}

bool spans(World& world, const Groups& groups, const Mesh& mesh, int dim) {
  return world.overlap(groups.partition, world.by_coordinates(mesh, {dim})) != groups.partition;
}

RankCollective call_of(World& world, const WrittenStep& step, const Spec& from) {
  RankCollective call = step.call;
  call.groups = world.groups(step.axes.mesh, step.axes.dims);
  const MeshDims pending = from.layout().pending();
  if (pending.empty()) return call;
  call.reduction = from.placements()[pending[0]];
  MeshDims spanned;
  bool is_mixed = false;
  for (const int dim : pending) {
    is_mixed = is_mixed || from.placements()[dim] != call.reduction;
    if (spans(world, *call.groups, from.mesh(), dim)) spanned.push_back(dim);
  }
  if (is_mixed) call.divisor = averaged_count(from.layout(), spanned);
  return call;
}

}  // namespace shardsim::internal
