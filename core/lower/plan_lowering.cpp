#include "core/lower/plan_lowering.hpp"

#include <fmt/format.h>

#include "core/exec/folding.hpp"

namespace shardsim::internal {
namespace {

/// The mesh dimensions that become pending in this step, and along which one rank keeps the value.
MeshDims kept_by_first(const PlanStep& step) {
  MeshDims dims;
  for (const int dim : step.to.pending()) {
    if (step.from.placement(dim).is_replicate() && !step.to.placement(dim).keeps_equal_pieces()) dims.push_back(dim);
  }
  return dims;
}

std::vector<Piece> pieces_for(const Mesh& mesh, const PlanStep& step, int rank) {
  const Dims& mesh_shape = mesh.shape();
  const Dims receiver = mesh.coordinates(rank);
  std::vector<Piece> pieces;
  if (step.kind == CollectiveKind::AllReduce) {
    const Dims origin = Dims::filled(step.to.shape().size(), 0);
    pieces.push_back({rank, origin, origin, step.to.local_shape(receiver)});
  } else if (step.kind == CollectiveKind::Chunk || step.kind == CollectiveKind::ReduceScatter) {
    if (index_along(mesh_shape, kept_by_first(step), receiver) == 0) {
      step.overlap->add_pieces(receiver, receiver, rank, pieces);
    }
  } else {
    const std::vector<Overlap::Supply> supplies = step.overlap->supplies(receiver);
    for (size_t i = 0; i < supplies.size(); ++i) {
      Dims supplier = supplies[i].coordinates;
      if (const Senders* senders = step.senders.get()) {
        const int replica = senders->replicas[index_along(mesh_shape, senders->receiver_dims, receiver)][i];
        set_along(mesh_shape, senders->replica_dims, replica, supplier);
      }
      // Only the place in the group is used, so a step cannot reach a rank that its collective does not include.
      const int from = mesh.member(rank, step.dims, static_cast<int>(index_along(mesh_shape, step.dims, supplier)));
      step.overlap->add_pieces(receiver, supplier, from, pieces);
    }
  }
  return pieces;
}

/// The mesh dimensions whose coordinates decide which boxes a rank gets.
MeshDims deciding_dims(const PlanStep& step) {
  const MeshDims kept = kept_by_first(step);
  MeshDims dims;
  if (step.kind == CollectiveKind::AllReduce) return dims;
  for (int dim = 0; dim < step.to.mesh_shape().size(); ++dim) {
    const bool cuts_own = step.from.placement(dim).is_shard() && !step.dims.contains(dim);
    if (cuts_own || step.to.placement(dim).is_shard() || kept.contains(dim)) dims.push_back(dim);
  }
  return dims;
}

}  // namespace

int sharing_of(const Mesh& mesh, const Layout& layout) {
  return mesh.rank_count() / (mesh.group_size(splitting_dims(layout)) * mesh.group_size(layout.pending()));
}

Collective lower_step(World& world, const Mesh& mesh, const PlanStep& step, DType dtype) {
  Route route{[mesh, step](int rank, const Shards&) { return pieces_for(mesh, step, rank); },
              world.by_coordinates(mesh, deciding_dims(step))};
  for (const int dim : step.to.pending()) {
    if (!step.from.placement(dim).is_partial()) route.fill = identity_of(step.to.placement(dim));
  }
  Collective collective{step.kind, world.groups(mesh, step.dims), {std::move(route)}};
  collective.bytes = step.bytes(dtype);
  collective.equal_shapes = step.kind == CollectiveKind::AllReduce;
  if (!collective.equal_shapes) {
    collective.detail =
        fmt::format("{} from {} to {}", to_string(step.to.shape()), to_string(step.from), to_string(step.to));
  }
  if (collective.reduces()) {
    const Placement& partial = step.from.placement(step.dims[0]);
    collective.reduction = partial.is_linear_partial() ? Placement::partial() : partial;
    collective.divisor = averaged_count(step.from, step.dims);
  }
  return collective;
}

Local emit_plan(Code& code, const Mesh& mesh, const Plan& plan, Local input, const std::string& name) {
  for (const PlanStep& step : plan.steps) {
    auto collective = std::make_shared<Collective>(lower_step(code.world, mesh, step, input->dtype));
    collective->names = {name};
    Local output = code.make(input->dtype, code.world.shapes(mesh, step.to), sharing_of(mesh, step.to));
    code.emit(std::move(collective), {std::move(input)}, {output});
    input = std::move(output);
  }
  return input;
}

}  // namespace shardsim::internal
