// Lowering's backward passes, and the leaves at which they stop.
#include <fmt/format.h>

#include <ranges>

#include "core/lower/local_ops.hpp"
#include "core/lower/lowering.hpp"
#include "core/ops/registry.hpp"

namespace shardsim::internal {
namespace {

/// `fault_on` gives the cause, or nothing, for a rank of each class of `shapes`. It is bad input if all have one.
void check_each_class(Code& code, const Partition* shapes, const std::function<std::string(int rank)>& fault_on) {
  const std::vector<int>& ranks = code.world.overlap(shapes, code.ranks)->first_rank;
  const auto is_faulty = [&](int rank) { return !fault_on(rank).empty(); };
  if (std::ranges::all_of(ranks, is_faulty)) throw Refusal(fault_on(ranks[0]));
  if (const auto found = std::ranges::find_if(ranks, is_faulty); found != ranks.end())
    throw ShapeMismatch(fmt::format("on rank {}, {}", *found, fault_on(*found)));
}

}  // namespace

Value Lowering::local_leaf(const Value& value) {
  if (!is_floating(value->dtype()))
    refuse("only a floating tensor can have a gradient, and {} is {}", value->name, name_of(value->dtype()));
  const Value source = value->is_placed() ? to_local(value, {}) : value;
  Value leaf = make(source->local, {}, true);
  if (!leaf->requires_grad) return leaf;
  const auto pass_on = [source, leaf](TrueSweep& sweep) {
    if (sweep.passes_leaves()) sweep.add(source, sweep.total(leaf));
  };
  history_.add({.inputs = {source},
                .outputs = {leaf},
                .sharded = [leaf](ShardedSweep& sweep) { sweep.local_leaves.push_back(leaf); },
                .truth = pass_on,
                .ranks = code_.ranks,
                .is_leaf = true});
  return leaf;
}

Value Lowering::checked_output_grad(const Value& output, const Value& output_grad) {
  const OnRanks holders(code_, code_.world.overlap(output->ranks, code_.ranks));
  if (!output_grad) {
    check_each_class(code_, output->local->shapes->classes, [&](int rank) -> std::string {
      const Dims& shape = output->shape_seen_on(rank);
      if (product(shape) == 1) return "";
      return fmt::format("backward needs a scalar, and {} has shape {}; or give its gradient as a second operand",
                         output->name, to_string(shape));
    });
    return nullptr;
  }
  if (output->is_placed() != output_grad->is_placed() ||
      (output->is_placed() && !(output->spec().mesh() == output_grad->spec().mesh()))) {
    refuse("{} and its gradient {} must both be per-rank, or be placed on one mesh", output->name, output_grad->name);
  }
  if (!is_floating(output_grad->dtype()))
    refuse("a gradient must be floating, and {} is {}", output_grad->name, name_of(output_grad->dtype()));
  const Partition* classes = code_.world.overlap(output->local->shapes->classes, output_grad->local->shapes->classes);
  check_each_class(code_, classes, [&](int rank) -> std::string {
    if (output->shape_seen_on(rank) == output_grad->shape_seen_on(rank)) return "";
    return fmt::format("{} has shape {}, but its gradient {} has shape {}", output->name,
                       to_string(output->shape_seen_on(rank)), output_grad->name,
                       to_string(output_grad->shape_seen_on(rank)));
  });
  Value gradient = leaf(output_grad, false);
  if (gradient->is_placed()) gradient = reduced(gradient);
  if (gradient->dtype() == output->dtype()) return gradient;
  const Op& cast = builtin("to");
  return call(cast, {gradient}, cast.bind({{"dtype", std::string(name_of(output->dtype()))}}, 1))[0];
}

std::vector<LeafGradient> Lowering::backward(const Value& output, const Value& output_grad, const Values& leaves) {
  if (code_.transcript) refuse("a backward cannot be in a block that is recomputed");
  const Value seed = checked_output_grad(output, output_grad);
  if (!output->requires_grad)
    refuse("{} depends on no tensor that has requires_grad, and on no leaf of this iteration", output->name);

  ShardedSweep sweep(*this, code_, propagation_);
  {
    const OnRanks holders(code_, code_.world.overlap(output->ranks, sweep.ranks));
    if (seed) {
      sweep.add(output, seed->local, seed->placed);
    } else if (output->is_placed()) {
      const Spec& spec = output->spec();
      sweep.add(output, emit_full(code_, spec.dtype(), code_.world.uniform(spec.shape()), 1),
                spec.with(Placements(spec.mesh().ndim())));
    } else {
      sweep.add(output, emit_full(code_, output->dtype(), output->local->shapes, 1));
    }
  }
  history_.run_backwards(sweep);

  std::vector<LeafGradient> gradients;
  const auto collect = [&](const Value& leaf) {
    const OnRanks holders(code_, code_.world.overlap(leaf->ranks, sweep.ranks));
    const std::optional<Spec> placed = leaf->is_placed() ? std::optional(gradient_spec(leaf->spec())) : std::nullopt;
    Local total = sweep.total(leaf, placed);
    if (!total) total = emit_full(code_, leaf->dtype(), leaf->local->shapes, 0);
    gradients.push_back({leaf, make(std::move(total), placed, false, leaf->name + ".grad")});
  };
  const auto gets_gradient = [&](const Value& leaf) {
    if (sweep.has(leaf) || !output->is_placed()) return sweep.has(leaf);
    return leaf->spec().mesh().covers_world() || code_.world.covers(output->ranks, leaf->ranks);
  };
  Values placed_leaves;
  std::ranges::copy_if(leaves, std::back_inserter(placed_leaves), gets_gradient);
  std::ranges::for_each(placed_leaves, collect);
  std::ranges::for_each(std::views::reverse(sweep.local_leaves), collect);
  if (observer_ == nullptr || !output->is_placed()) return gradients;

  std::shared_ptr<TrueGradients> truth = sweep_truly(output, seed, placed_leaves, false);
  for (size_t i = 0; i < placed_leaves.size(); ++i) truth->leaves[i].sharded = gradients[i].gradient;
  observer_->differentiated(std::move(truth));
  return gradients;
}

Value Lowering::accumulated(const Value& so_far, const Value& gradient) {
  const Partition* classes = code_.world.overlap(so_far->local->shapes->classes, gradient->local->shapes->classes);
  check_each_class(code_, classes, [&](int rank) -> std::string {
    if (so_far->dtype() == gradient->dtype() && so_far->shape_seen_on(rank) == gradient->shape_seen_on(rank)) return "";
    return fmt::format("a gradient of {} {} cannot be added to {}, which is now {} {}", name_of(gradient->dtype()),
                       to_string(gradient->shape_seen_on(rank)), so_far->name, name_of(so_far->dtype()),
                       to_string(so_far->shape_seen_on(rank)));
  });
  const Op& add = builtin("add");
  return call(add, {leaf(so_far, false), gradient}, add.bind({}, 2))[0];
}

std::shared_ptr<TrueGradients> Lowering::true_derivatives(const Value& loss, const Values& leaves) {
  if (product(loss->spec().shape()) != 1)
    refuse("a gradient is of a scalar, and {} has shape {}", loss->name, to_string(loss->spec().shape()));
  if (!loss->requires_grad)
    refuse("no gradient can reach a tensor from {}; none passes a detach, so cut the graph with leaf", loss->name);
  const OnRanks all(code_, code_.world.everyone());
  return sweep_truly(loss, nullptr, leaves, true);
}

std::shared_ptr<TrueGradients> Lowering::sweep_truly(const Value& output, const Value& output_grad,
                                                     const Values& leaves, bool are_expected) {
  auto truth = std::make_shared<TrueGradients>(code_.world);
  Code& code = truth->code;
  code.ranks = code_.ranks;
  TrueSweep sweep(*truth, code.ranks);
  {
    const OnRanks holders(code, code.world.overlap(output->ranks, sweep.ranks));
    sweep.add(output,
              output_grad ? sweep.saved(output_grad) : emit_full(code, output->dtype(), sweep.shapes_of(output), 1));
  }
  const Mesh& mesh = output->spec().mesh();
  truth->loss_copies = mesh.copies();
  truth->ranks_by_loss = code.world.groups(mesh, mesh.all_dims())->partition;
  truth->are_expected = are_expected;
  history_.run_backwards(sweep);
  for (const Value& leaf : leaves) {
    const Local total = sweep.total(leaf);
    truth->leaves.push_back(
        {leaf, total ? total : emit_full(code, leaf->dtype(), sweep.shapes_of(leaf), 0), total != nullptr});
  }
  return truth;
}

}  // namespace shardsim::internal
