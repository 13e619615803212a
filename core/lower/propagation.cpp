#include "core/lower/propagation.hpp"

#include <fmt/format.h>

#include <tuple>

#include "core/lower/local_ops.hpp"
#include "core/lower/plan_lowering.hpp"
#include "core/ops/registry.hpp"

namespace shardsim::internal {
namespace {

void check_local_shapes(World& world, const RuleChoice& choice, const std::vector<Inferred>& found) {
  if (found.size() != choice.outputs.size()) {
    throw ShapeMismatch(
        fmt::format("each rank gets {} output(s), but one device gets {}", found.size(), choice.outputs.size()));
  }
  for (size_t i = 0; i < found.size(); ++i) {
    const Shapes& claimed = *choice.output_shapes[i];
    for (const int rank : world.overlap(claimed.classes, found[i].shapes->classes)->first_rank) {
      if (claimed.on(rank) == found[i].shapes->on(rank)) continue;
      const Spec& spec = choice.outputs[i];
      throw ShapeMismatch(fmt::format("rank {} gets shape {}, but its part of {} placed {} has shape {}", rank,
                                      to_string(found[i].shapes->on(rank)), to_string(spec.shape()),
                                      to_string(spec.placements()), to_string(claimed.on(rank))));
    }
  }
}

}  // namespace

size_t Propagation::Hash::operator()(const PlacedCall& call) const {
  uint64_t hash = mix(call.args.hash(), reinterpret_cast<uintptr_t>(call.op));
  for (const Spec& spec : call.inputs) hash = mix(hash, spec.hash());
  return hash;
}

bool Propagation::SameCall::operator()(const PlacedCall& a, const PlacedCall& b) const {
  return a.op == b.op && a.needs_gradient == b.needs_gradient && a.inputs == b.inputs && a.args == b.args &&
         (a.inputs[0].is_same_object(b.inputs[0]) || a.inputs[0].mesh().names() == b.inputs[0].mesh().names());
}

const Plan& Propagation::plan(const Spec& from, const Spec& to) {
  if (const auto found = plans_.find({from, to}); found != plans_.end()) return found->second;
  return plans_.emplace(std::pair(from, to), make_plan(from.layout(), to.layout())).first->second;
}

std::shared_ptr<const Overlap> Propagation::overlap(const Spec& from, const Spec& to) {
  std::shared_ptr<const Overlap>& known = overlaps_[{from, to}];
  if (!known) known = std::make_shared<const Overlap>(from.layout(), to.layout());
  return known;
}

std::shared_ptr<const RuleChoice> Propagation::decide(const PlacedCall& call) {
  if (const auto found = choices_.find(call); found != choices_.end()) return found->second;
  const Tensors outputs = call.op->forward(abstract_inputs(call), call.args);

  using Cost = std::tuple<double, int, int>;
  Cost least{std::numeric_limits<double>::infinity(), 0, 0};
  Rule cheapest;
  for_each_rule(call, outputs, [&](const Rule& rule) {
    Cost cost;
    auto& [bytes, calls, changed] = cost;
    for (size_t i = 0; i < call.inputs.size() && cost < least; ++i) {
      const Spec& input = call.inputs[i];
      if (rule.inputs[i] == input.placements()) continue;
      const Plan& move = plan(input, input.with(rule.inputs[i]));
      bytes += move.elements() * size_of(input.dtype());
      calls += move.calls();
      for (size_t dim = 0; dim < rule.inputs[i].size(); ++dim) {
        changed += rule.inputs[i][dim] == input.placements()[dim] ? 0 : 1;
      }
    }
    if (cost < least) {
      least = cost;
      cheapest = rule;
    }
    return least != Cost{};
  });

  std::shared_ptr<RuleChoice> choice = settle(call, outputs, cheapest, false);
  choice->is_free = std::get<1>(least) == 0;
  return choices_.emplace(call, std::move(choice)).first->second;
}

std::shared_ptr<const RuleChoice> Propagation::force(const PlacedCall& call, const Rule& rule) {
  const Tensors outputs = call.op->forward(abstract_inputs(call), call.args);
  if (rule.inputs.size() != call.inputs.size() || rule.outputs.size() != outputs.size()) {
    refuse("the rule has {} operand(s) and {} output(s), but this call of {} has {} and {}", rule.inputs.size(),
           rule.outputs.size(), call.op->name, call.inputs.size(), outputs.size());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (const Placement& placement : rule.outputs[i]) {
      if (!placement.is_shard() || placement.dim < outputs[i].ndim()) continue;
      throw ShapeMismatch(fmt::format("the rule claims {}, but the result has shape {}", to_string(placement),
                                      to_string(outputs[i].shape())));
    }
  }
  return settle(call, outputs, rule, true);
}

std::shared_ptr<RuleChoice> Propagation::settle(const PlacedCall& call, const Tensors& outputs, const Rule& rule,
                                                bool is_forced) {
  const Mesh& mesh = call.inputs[0].mesh();
  auto choice = std::make_shared<RuleChoice>();
  std::vector<Inferred> operands;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Spec& spec = choice->inputs.emplace_back(call.inputs[i].with(rule.inputs[i]));
    operands.push_back({spec.dtype(), world_.shapes(mesh, spec.layout())});
  }
  const Partition* output_classes = world_.everyone();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Spec& spec = choice->outputs.emplace_back(mesh, outputs[i].shape(), outputs[i].dtype(), rule.outputs[i]);
    choice->output_shapes.push_back(world_.shapes(mesh, spec.layout()));
    choice->sharing.push_back(sharing_of(mesh, spec.layout()));
    output_classes = world_.overlap(output_classes, choice->output_shapes.back()->classes);
  }
  const bool as_reshape = call.op->only_reshapes && !is_forced;
  choice->op = as_reshape ? &builtin("reshape") : call.op;
  if (!as_reshape) choice->args = call.args;

  const Kernel::Forward forward{choice->op, choice->args,
                                choice->op->local_shape_param.empty() ? nullptr : choice->output_shapes[0]};
  choice->kernel = std::make_shared<const Kernel>(Kernel{forward, world_.everyone(), is_forced});
  check_local_shapes(world_, *choice,
                     infer(world_, *choice->kernel, operands, world_.everyone(), output_classes, true));
  return choice;
}

}  // namespace shardsim::internal
