#include "core/lower/op_gradient.hpp"

#include "core/lower/local_ops.hpp"
#include "core/lower/lowering.hpp"

namespace shardsim::internal {
namespace {

/// Emits `op`'s gradient function, and gives a register for each input that requires one, else null. With no
/// `outputs`, the kernel computes them afresh.
template <class SweepType>
Locals emit_gradient(SweepType& sweep, const Op& op, const Args& args, const Values& values, Locals inputs,
                     const Locals& outputs, const Locals& output_grads) {
  Code& code = sweep.code;
  std::vector<bool> wanted;
  Locals gradients;
  Locals written;
  for (size_t i = 0; i < inputs.size(); ++i) {
    wanted.push_back(values[i]->requires_grad);
    gradients.push_back(wanted[i] ? code.make(inputs[i]->dtype, inputs[i]->shapes, inputs[i]->sharing) : nullptr);
    if (wanted[i]) written.push_back(gradients[i]);
  }
  std::vector<bool> reached;
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  for (const Local& gradient : output_grads) {
    reached.push_back(gradient != nullptr);
    if (gradient) inputs.push_back(gradient);
  }
  Kernel kernel{Kernel::Gradient{&op, args, std::move(wanted), std::move(reached), outputs.size()},
                code.world.everyone()};
  if constexpr (std::is_same_v<SweepType, ShardedSweep>) sweep.recomputation.supply(kernel, inputs, sweep.block);
  code.emit(Compute{std::make_shared<const Kernel>(std::move(kernel))}, std::move(inputs), std::move(written));
  return gradients;
}

/// Whether every rank along `mesh_dim` did the same work, so that a gradient passes through as it is placed.
bool is_replicated_along(const RuleChoice& choice, int mesh_dim) {
  return std::ranges::all_of(choice.inputs, [&](const Spec& in) { return in.placements()[mesh_dim].is_replicate(); }) &&
         std::ranges::none_of(choice.outputs, [&](const Spec& out) { return out.placements()[mesh_dim].is_shard(); });
}

bool has_nonlinear_partial(const Spec& spec) {
  return std::ranges::any_of(spec.placements(), [](const Placement& placement) {
    return placement.is_partial() && !placement.is_linear_partial();
  });
}

}  // namespace

void true_op_gradient(TrueSweep& sweep, const Recorded& call) {
  Locals inputs;
  Locals output_grads;
  for (const Value& input : call.inputs) inputs.push_back(sweep.saved(input));
  for (const Value& output : call.outputs) output_grads.push_back(sweep.total(output));
  const Locals gradients = emit_gradient(sweep, *call.op, call.args, call.inputs, inputs, {}, output_grads);
  for (size_t i = 0; i < gradients.size(); ++i) sweep.add(call.inputs[i], gradients[i]);
}

void per_rank_op_gradient(ShardedSweep& sweep, const Recorded& call) {
  Locals output_grads;
  for (const Value& output : call.outputs) output_grads.push_back(sweep.total(output));
  const Locals gradients = emit_gradient(sweep, *call.op, call.args, call.inputs, locals_of(call.inputs),
                                         locals_of(call.outputs), output_grads);
  for (size_t i = 0; i < gradients.size(); ++i) sweep.add(call.inputs[i], gradients[i]);
}

void placed_op_gradient(ShardedSweep& sweep, const Recorded& call, const RuleChoice& choice) {
  if (std::ranges::any_of(choice.outputs, has_nonlinear_partial) ||
      std::ranges::any_of(choice.inputs, has_nonlinear_partial)) {
    const Spec spec = gradient_spec(choice.outputs[0]);
    const Value gradient = sweep.lowering.composed_gradient(call, sweep.total(call.outputs[0], spec), spec);
    sweep.add(call.inputs[0], gradient->local, gradient->placed);
    return;
  }

  const Dims& mesh_shape = choice.inputs[0].mesh().shape();
  std::vector<std::optional<Placement>> passing(mesh_shape.size());
  for (int dim = 0; dim < mesh_shape.size(); ++dim) {
    if (!is_replicated_along(choice, dim)) continue;
    const bool is_pending =
        std::ranges::any_of(call.outputs, [&](const Value& output) { return sweep.is_pending_on(output, dim); });
    // Pieces that were each rounded to float8 would be far from the gradient that one device rounds.
    const bool rounds = std::ranges::any_of(choice.inputs, is_float8, &Spec::dtype);
    passing[dim] = is_pending && !rounds ? Placement::partial() : Placement::replicate();
  }

  Locals output_grads;
  for (const Value& output : call.outputs) {
    Placements placements = output->spec().placements();
    double factor = 1;
    for (int dim = 0; dim < mesh_shape.size(); ++dim) {
      // Each piece of an average, and each replica of what the ranks worked out apart, counts for 1/n.
      const bool is_shared = placements[dim].is_replicate() || placements[dim].is_partial(Reduction::Avg);
      if (is_shared && !passing[dim]) factor /= static_cast<double>(mesh_shape[dim]);
      if (!placements[dim].is_shard()) placements[dim] = passing[dim].value_or(Placement::replicate());
    }
    const Local gradient = sweep.has(output) ? sweep.total(output, output->spec().with(placements)) : nullptr;
    output_grads.push_back(gradient ? emit_scaled(sweep.code, gradient, factor) : nullptr);
  }

  const Locals gradients = emit_gradient(sweep, *choice.op, choice.args, call.inputs, locals_of(call.inputs),
                                         locals_of(call.outputs), output_grads);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) continue;
    Placements placements = choice.inputs[i].placements();
    double factor = 1;
    for (int dim = 0; dim < mesh_shape.size(); ++dim) {
      Placement& placement = placements[dim];
      if (placement.is_partial(Reduction::Avg)) factor *= static_cast<double>(mesh_shape[dim]);
      if (placement.is_partial()) {
        placement = Placement::replicate();
      } else if (placement.is_replicate()) {
        placement = passing[dim].value_or(Placement::partial());
        if (!passing[dim])
          gradients[i]->sharing = std::max<int>(1, gradients[i]->sharing / static_cast<int>(mesh_shape[dim]));
      }
    }
    sweep.add(call.inputs[i], emit_scaled(sweep.code, gradients[i], factor), choice.inputs[i].with(placements));
  }
}

}  // namespace shardsim::internal
