// Lowering's changes of placement, and its crossings between placed and per-rank tensors.
#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/lower/handover_lowering.hpp"
#include "core/lower/local_ops.hpp"
#include "core/lower/lowering.hpp"
#include "core/lower/plan_lowering.hpp"

namespace shardsim::internal {
namespace {

using Kind = CollectiveKind;

Spec replicated(const Spec& spec) { return spec.with(Placements(spec.mesh().ndim())); }

/// Where the gradient of a moved tensor is sent back to. A pending sum that a replica could take stays pending, as
/// later ones may join it before it must be reduced.
Spec spec_for_gradient(ShardedSweep& sweep, const Value& from, const Value& to) {
  Placements placements = from->spec().placements();
  for (int dim = 0; dim < static_cast<int>(placements.size()); ++dim) {
    if (placements[dim].is_shard()) continue;
    const bool stays = placements[dim].is_replicate() && sweep.is_pending_on(to, dim);
    placements[dim] = stays ? Placement::partial() : Placement::replicate();
  }
  return from->spec().with(placements);
}

/// Emits one collective for several operands. Each step moves one of them, padded to its largest shard.
Locals emit_together(Code& code, const Mesh& mesh, const std::vector<PlanStep>& steps, const Locals& inputs,
                     std::vector<std::string> names, const std::string& tag) {
  auto all = std::make_shared<Collective>();
  Locals outputs;
  for (size_t i = 0; i < steps.size(); ++i) {
    Collective one = lower_step(code.world, mesh, steps[i], inputs[i]->dtype);
    if (i == 0) {
      *all = std::move(one);
    } else {
      all->routes.push_back(std::move(one.routes[0]));
      all->bytes += one.bytes;
      all->detail += "; " + one.detail;
    }
    outputs.push_back(code.make(inputs[i]->dtype, code.world.shapes(mesh, steps[i].to), sharing_of(mesh, steps[i].to)));
  }
  all->names = std::move(names);
  all->names_must_agree = true;
  all->tag = tag;
  all->is_flat = true;
  code.emit(std::move(all), inputs, outputs);
  return outputs;
}

/// A step between two placements that differ in nothing but `dims`, with nothing left out of the shards that it sends.
PlanStep flat_step(Propagation& propagation, Kind kind, const MeshDims& dims, const Spec& from, const Spec& to) {
  const auto others = static_cast<double>(from.mesh().group_size(dims) - 1);
  const Layout& shards = (kind == Kind::AllGather ? from : to).layout();
  return {kind,
          dims,
          from.layout(),
          to.layout(),
          others * static_cast<double>(product(shards.largest_shape())),
          propagation.overlap(from, to)};
}

void unshard_gradient(ShardedSweep& sweep, const Values& inputs, const Values& outputs, const MeshDims& dims,
                      const std::string& tag) {
  std::vector<PlanStep> steps;
  Locals gradients;
  std::vector<std::pair<Value, Spec>> targets;
  std::vector<std::string> names;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!sweep.has(outputs[i])) continue;
    const Spec target = spec_for_gradient(sweep, inputs[i], outputs[i]);
    Placements pending = target.placements();
    for (const int dim : dims) pending[dim] = Placement::partial();
    const Spec source = target.with(pending);
    gradients.push_back(sweep.total(outputs[i], source));
    steps.push_back(flat_step(sweep.propagation, Kind::ReduceScatter, dims, source, target));
    targets.emplace_back(inputs[i], target);
    names.push_back(inputs[i]->name + ".grad");
  }
  const Locals scattered = emit_together(sweep.code, inputs[0]->spec().mesh(), steps, gradients, std::move(names), tag);
  for (size_t i = 0; i < targets.size(); ++i) sweep.add(targets[i].first, scattered[i], targets[i].second);
}

/// The true gradient of a whole tensor, from those of all ranks' parts. Each replica adds its own, and the pieces of
/// a sum, which all have the same one, count once.
Local whole_gradient(Code& code, Propagation& propagation, const Spec& spec, Local gradient) {
  const Mesh& mesh = spec.mesh();
  MeshDims unsplit;
  double factor = 1;
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    const Placement& placement = spec.placements()[dim];
    if (!placement.is_shard()) unsplit.push_back(dim);
    if (placement.is_partial(Reduction::Sum) || placement.is_partial(Reduction::Masked)) {
      factor /= static_cast<double>(mesh.shape()[dim]);
    }
  }
  gradient = emit_collective(code, {Kind::AllReduce, code.world.groups(mesh, unsplit)}, gradient);
  const Spec whole = replicated(spec);
  const Plan gather{
      {flat_step(propagation, Kind::AllGather, splitting_dims(spec.layout()), gradient_spec(spec), whole)}};
  return emit_plan(code, mesh, gather, emit_scaled(code, gradient, factor), "");
}

/// The true gradient of each rank's part, where the whole is the mean of its replicas.
Local part_gradient(Code& code, Propagation& propagation, const Spec& spec, const Local& gradient) {
  const Mesh& mesh = spec.mesh();
  double factor = 1;
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    const Placement& placement = spec.placements()[dim];
    if (placement.is_replicate() || placement.is_partial(Reduction::Avg))
      factor /= static_cast<double>(mesh.shape()[dim]);
  }
  const Spec whole = replicated(spec);
  const Plan cut{{flat_step(propagation, Kind::Chunk, {}, whole, gradient_spec(spec))}};
  return emit_scaled(code, emit_plan(code, mesh, cut, gradient, ""), factor);
}

void check_differentiable(const Spec& spec, std::string_view step) {
  for (const Placement& placement : spec.placements()) {
    if (placement.is_partial() && !placement.is_linear_partial()) {
      refuse("no gradient can pass {} of {}; detach it, or redistribute it first", step, to_string(placement));
    }
  }
}

/// Throws ShapeMismatch unless each current rank's part has the shape that `spec` gives it.
void check_part_shapes(Code& code, const Register& parts, const Spec& spec, std::string_view advice) {
  const std::shared_ptr<const Shapes> wanted = code.world.shapes(spec.mesh(), spec.layout());
  for (const int rank :
       code.world.overlap(code.world.overlap(wanted->classes, parts.shapes->classes), code.ranks)->first_rank) {
    if (parts.shape_on(rank) == wanted->on(rank)) continue;
    throw ShapeMismatch(fmt::format("rank {} has shape {}, but its part of {} placed {} has shape {}{}", rank,
                                    to_string(parts.shape_on(rank)), to_string(spec.shape()),
                                    to_string(spec.placements()), to_string(wanted->on(rank)), advice));
  }
}

/// Refuses unless all of them are among the current ranks.
Ranks ranks_of_both(Code& code, const Spec& from, const Spec& to, std::string_view what) {
  World& world = code.world;
  const Ranks both = world.unite(world.ranks_of(from.mesh()), world.ranks_of(to.mesh()));
  if (const Ranks missing = world.minus(both, code.ranks); !missing->empty())
    refuse(R"({} needs every rank of both meshes, and its "when" leaves out {})", what,
           describe_ranks(missing->ranks()));
  return both;
}

/// Moves a `gradient` that is placed as `from` to `value`'s mesh, and adds it there.
void hand_back(Sweep& sweep, const Value& value, const Spec& from, const Spec& to,
               const std::function<Local()>& gradient) {
  Code& code = sweep.code;
  const OnRanks both(code,
                     ranks_of_both(code, from, to, fmt::format("a backward through the move of {}", value->name)));
  if (from.mesh().copies() > 1 || to.mesh().copies() > 1)
    refuse("no gradient can pass the move of {} to or from a mesh that has several copies; detach it", value->name);
  const Local total = [&] {
    const OnRanks holders(code, code.world.ranks_of(from.mesh()));
    return gradient();
  }();
  const Local arrived = emit_handover(code, from, to, plan_handover(from, to), total, value->name + ".grad");
  const OnRanks owners(code, code.world.ranks_of(to.mesh()));
  sweep.add(value, arrived, to);
}

Dims shape_from_equal_parts(const Mesh& mesh, const Placements& placements, Dims shape) {
  for (int dim = 0; dim < mesh.ndim() && dim < static_cast<int>(placements.size()); ++dim) {
    if (!placements[dim].is_shard()) continue;
    shape[wrap_dim(placements[dim].dim, shape.size())] *= mesh.shape()[dim];
    check_shape(shape);
  }
  return shape;
}

}  // namespace

Value Lowering::move(const Value& value, const Spec& spec) {
  const Plan* plan = spec == value->spec() ? nullptr : &propagation_.plan(value->spec(), spec);
  Local local = plan == nullptr ? value->local : emit_plan(code_, spec.mesh(), *plan, value->local, value->name);
  Value moved = make(std::move(local), spec, value->requires_grad, value->name);
  if (Observer* checks = observer(); checks != nullptr && plan != nullptr) {
    checks->moved(value, moved, plan->elements() * size_of(spec.dtype()));
  }
  record(
      {value}, {moved},
      [value, moved](ShardedSweep& sweep) {
        const Spec target = spec_for_gradient(sweep, value, moved);
        sweep.add(value, sweep.total(moved, target), target);
      },
      [value, moved](TrueSweep& sweep) { sweep.add(value, sweep.total(moved)); });
  return moved;
}

Value Lowering::redistribute(const Value& value, const Placements& placements) {
  return move(value, value->spec().with(placements));
}

Value Lowering::hand_over(const Value& value, const Mesh& mesh, const Placements& placements) {
  const Spec& from = value->spec();
  const Spec to(mesh, from.shape(), from.dtype(), placements);
  if (mesh == from.mesh()) return move(value, to);
  const OnRanks both(code_, ranks_of_both(code_, from, to, "a move to another mesh"));
  const Handover handover = plan_handover(from, to);
  Value moved =
      make(emit_handover(code_, from, to, handover, value->local, value->name), to, value->requires_grad, value->name);
  moved->ranks = code_.world.ranks_of(mesh);
  if (Observer* checks = observer()) checks->moved(value, moved, handover.elements() * size_of(to.dtype()));
  record(
      {value}, {moved},
      [value, moved](ShardedSweep& sweep) {
        const Spec placed = gradient_spec(moved->spec());
        hand_back(sweep, value, placed, gradient_spec(value->spec()), [&] { return sweep.total(moved, placed); });
      },
      [value, moved](TrueSweep& sweep) {
        hand_back(sweep, value, replicated(moved->spec()), replicated(value->spec()),
                  [&] { return sweep.total(moved); });
      });
  return moved;
}

Value Lowering::reduced(const Value& value) { return move(value, gradient_spec(value->spec())); }

Values Lowering::unshard(const Values& values, const MeshDims& mesh_dims, const std::string& tag) {
  const Mesh& mesh = values[0]->spec().mesh();
  std::vector<PlanStep> steps;
  std::vector<Spec> specs;
  std::vector<std::string> names;
  for (const Value& value : values) {
    const Spec& spec = value->spec();
    Placements placements = spec.placements();
    for (const int dim : mesh_dims) placements[dim] = Placement::replicate();
    specs.push_back(spec.with(placements));
    steps.push_back(flat_step(propagation_, Kind::AllGather, mesh_dims, spec, specs.back()));
    for (const int dim : steps.back().overlap->crossed()) {
      if (mesh_dims.contains(dim)) continue;
      refuse(
          "no one gather takes {} from {} to {}, since its shards on {} lie inside those being gathered; place it "
          "with _S(dim, size of {}) as FSDP2 does, or use redistribute",
          value->name, to_string(spec.placements()), to_string(placements), mesh.names()[dim], mesh.names()[dim]);
    }
    names.push_back(value->name);
  }
  const auto gather = [this, mesh, steps, shards = locals_of(values), names, tag] {
    return emit_together(code_, mesh, steps, shards, names, tag);
  };
  const Locals gathered = gather();
  const size_t first_node = history_.size();
  Values outputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const Value output = make(gathered[i], specs[i], values[i]->requires_grad);
    if (Observer* checks = observer()) checks->moved(values[i], output, steps[i].bytes(output->dtype()));
    record({values[i]}, {output}, nullptr,
           [input = values[i], output](TrueSweep& sweep) { sweep.add(input, sweep.total(output)); });
    outputs.push_back(output);
  }
  record(
      values, outputs, [=](ShardedSweep& sweep) { unshard_gradient(sweep, values, outputs, mesh_dims, tag); }, nullptr);
  if (records()) unsharded_.push_back({outputs, gather, first_node});
  return outputs;
}

void Lowering::reshard(const Values& values) {
  if (!records()) return;
  std::vector<Unit> units;
  for (const Value& value : values) {
    const auto has_it = [&](const Unit& unit) { return std::ranges::count(unit.outputs, value) > 0; };
    if (std::ranges::any_of(units, has_it)) continue;
    const auto unit = std::find_if(unsharded_.rbegin(), unsharded_.rend(), has_it);
    if (unit != unsharded_.rend()) units.push_back(*unit);
  }
  if (units.empty()) refuse("{} is not something that an unshard has gathered", values[0]->name);
  const auto gather_again = [units](ShardedSweep& sweep) {
    for (const Unit& unit : units) {
      const Locals gathered = unit.gather();
      for (size_t i = 0; i < gathered.size(); ++i) sweep.recomputation.refill(unit.outputs[i]->local, gathered[i]);
    }
  };
  // Only a backward that passes the steps between needs them, and not that of another micro-batch.
  Values between = history_.outputs_from(std::ranges::min(units, {}, &Unit::first_node).first_node);
  history_.add({.outputs = std::move(between), .sharded = gather_again, .ranks = code_.ranks});
}

Value Lowering::to_local(const Value& value, const std::optional<Placements>& grad_placements) {
  const Spec& spec = value->spec();
  Value local = make(value->local, {}, value->requires_grad, value->name);
  if (!local->requires_grad && !grad_placements) return local;
  // `with` gives the forward spec itself when the placements are the same, so the usual case builds none.
  const Spec declared = grad_placements ? spec.with(*grad_placements) : gradient_spec(spec);
  record(
      {value}, {local},
      [value, local, declared](ShardedSweep& sweep) {
        check_differentiable(value->spec(), "to_local");
        const Local gradient = sweep.total(local);
        check_part_shapes(sweep.code, *gradient, declared, fmt::format("; see the grad_placements of {}", local->name));
        sweep.add(value, gradient, declared);
      },
      [this, value, local](TrueSweep& sweep) {
        check_differentiable(value->spec(), "to_local");
        sweep.add(value, whole_gradient(sweep.code, propagation_, value->spec(), sweep.total(local)));
      });
  return local;
}

Value Lowering::from_local(const Value& value, const Mesh& mesh, const Placements& placements,
                           const std::optional<Dims>& shape, const std::optional<Placements>& grad_placements) {
  if (value->is_placed()) refuse("from_local needs a per-rank tensor, and {} is placed", value->name);
  const Dims& first = value->local->shape_on(code_.ranks->first_rank[0]);
  const Spec spec(mesh, shape ? *shape : shape_from_equal_parts(mesh, placements, first), value->dtype(), placements);
  check_part_shapes(code_, *value->local, spec,
                    shape ? "" : "; with uneven shards, give from_local the whole \"shape\"");
  Value placed = make(value->local, spec, value->requires_grad, value->name);
  if (Observer* checks = observer()) checks->declared(placed);
  if (!placed->requires_grad && !grad_placements) return placed;
  // As in PyTorch, each rank is handed its part of the gradient as it is, even of an average.
  const Spec declared = grad_placements ? spec.with(*grad_placements) : gradient_spec(spec);
  record(
      {value}, {placed},
      [value, placed, declared](ShardedSweep& sweep) {
        check_differentiable(placed->spec(), "from_local");
        check_part_shapes(sweep.code, *value->local, declared,
                          fmt::format("; see the grad_placements of {}", placed->name));
        sweep.add(value, sweep.total(placed, declared));
      },
      [this, value, placed](TrueSweep& sweep) {
        check_differentiable(placed->spec(), "from_local");
        sweep.add(value, part_gradient(sweep.code, propagation_, placed->spec(), sweep.total(placed)));
      });
  return placed;
}

}  // namespace shardsim::internal
