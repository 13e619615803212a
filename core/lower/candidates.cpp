#include "core/lower/candidates.hpp"

#include <algorithm>

#include "core/lower/reshape_rule.hpp"

namespace shardsim::internal {
namespace {

bool is_nonlinear(const Placement& placement) { return placement.is_partial() && !placement.is_linear_partial(); }

bool can_be_differentiated(const Op& op, const AxisRule& rule) {
  return std::ranges::none_of(rule.inputs, is_nonlinear) &&
         (op.placed_gradient || std::ranges::none_of(rule.outputs, is_nonlinear));
}

/// Adjusts the rule to operands that are masked, and says whether they can be brought to it.
bool fit_partials(AxisRule& rule, const PlacedCall& call, int mesh_dim) {
  for (size_t i = 0; i < rule.inputs.size(); ++i) {
    Placement& wanted = rule.inputs[i];
    const Placement& current = call.inputs[i].placements()[mesh_dim];
    if (!wanted.is_partial() || wanted == current) continue;
    if (current.is_partial(Reduction::Masked) && wanted.is_partial(Reduction::Sum)) {
      wanted = current;
      continue;
    }
    const bool is_inexact = wanted.is_partial(Reduction::Avg) && !is_floating(call.inputs[i].dtype());
    if (!current.is_replicate() || is_inexact || wanted.is_partial(Reduction::Norm)) return false;
  }
  return true;
}

AxisRule strided(AxisRule rule, int64_t factor) {
  for (Placements* side : {&rule.inputs, &rule.outputs}) {
    for (Placement& placement : *side) {
      if (placement.is_shard()) placement.split_factor = factor;
    }
  }
  return rule;
}

/// A reshape's operand may be placed anyhow; its output is worked out once all mesh dimensions are chosen.
std::vector<AxisRule> reshape_choices(const Spec& input, int mesh_dim) {
  const Placement& current = input.placements()[mesh_dim];
  std::vector<AxisRule> rules;
  if (current.is_partial()) rules.push_back({{current}, {current}});
  for (int dim = 0; dim < input.shape().size(); ++dim) rules.push_back({{Placement::shard(dim)}, {Placement{}}});
  return rules;
}

std::vector<AxisRule> choices_for(const PlacedCall& call, std::vector<AxisRule> rules, size_t outputs, int mesh_dim) {
  if (call.op->only_reshapes) rules = reshape_choices(call.inputs[0], mesh_dim);
  std::vector<AxisRule> choices{{Placements(call.inputs.size()), Placements(outputs)}};
  for (AxisRule& rule : rules) {
    if (call.needs_gradient && !can_be_differentiated(*call.op, rule)) continue;
    if (!fit_partials(rule, call, mesh_dim)) continue;
    for (size_t i = 0; i < rule.inputs.size(); ++i) {
      const Placement& current = call.inputs[i].placements()[mesh_dim];
      if (current.split_factor > 1 && rule.inputs[i] == Placement::shard(current.dim)) {
        choices.push_back(strided(rule, current.split_factor));
      }
    }
    choices.push_back(std::move(rule));
  }
  std::ranges::stable_sort(choices, {}, [&](const AxisRule& rule) {
    int changed = 0;
    for (size_t i = 0; i < rule.inputs.size(); ++i) {
      changed += rule.inputs[i] == call.inputs[i].layout().placement(mesh_dim) ? 0 : 1;
    }
    return changed;
  });
  return choices;
}

/// Says whether the Partials mix. A masked one that stands beside another is only a sum.
bool settle_partials(Placements& placements, bool is_output) {
  const auto partial = std::ranges::find_if(placements, [](const Placement& one) { return one.is_partial(); });
  const auto differs = [&](const Placement& other) { return other.is_partial() && !(other == *partial); };
  if (std::ranges::none_of(placements, differs)) return true;
  if (is_output) std::ranges::replace(placements, Placement::partial(Reduction::Masked), Placement::partial());
  return std::ranges::all_of(placements, [&](const Placement& other) { return partials_mix(*partial, other); });
}

bool meets(const Dims& mesh_shape, const Dims& shape, Placements placements, int mesh_dim, Condition condition) {
  if (condition == Condition::Always || !placements[mesh_dim].is_shard()) return true;
  const int dim = placements[mesh_dim].dim;
  for (Placement& other : placements) other = other.along(dim);
  return Layout(mesh_shape, {shape[dim]}, placements).meets(condition);
}

/// Has the mesh dimensions cut in the order that they do in `model`. Every tensor of a call gets the one order, so its
/// rules hold as they do on a mesh whose dimensions are so arranged.
void take_turns(Placements& placements, const Dims& shape, const Spec& model) {
  Placements shards(placements.size());
  int turn = 0;
  for (const Layout::Split& split : model.layout().splits()) shards[split.mesh_dim].turn = turn++;
  for (size_t dim = 0; dim < shards.size(); ++dim) {
    const int own = shards[dim].has_turn() ? shards[dim].turn : turn;
    shards[dim] = placements[dim].is_shard() ? placements[dim] : Placement{};
    shards[dim].turn = own;
  }
  shards = Layout(model.mesh().shape(), shape, shards).placements();
  for (size_t dim = 0; dim < shards.size(); ++dim) placements[dim].turn = shards[dim].turn;
}

/// Without a `model`, mesh dimensions cut from left to right.
std::optional<Rule> assemble(const PlacedCall& call, const Tensors& outputs, const std::vector<const AxisRule*>& chosen,
                             const Spec* model) {
  const Dims& mesh_shape = call.inputs[0].mesh().shape();
  Rule rule{std::vector<Placements>(call.inputs.size()), std::vector<Placements>(outputs.size())};
  for (const AxisRule* axis : chosen) {
    for (size_t i = 0; i < rule.inputs.size(); ++i) rule.inputs[i].push_back(axis->inputs[i]);
    for (size_t i = 0; i < rule.outputs.size(); ++i) rule.outputs[i].push_back(axis->outputs[i]);
  }
  if (model != nullptr) {
    for (size_t i = 0; i < rule.inputs.size(); ++i) take_turns(rule.inputs[i], call.inputs[i].shape(), *model);
    for (size_t i = 0; i < rule.outputs.size(); ++i) take_turns(rule.outputs[i], outputs[i].shape(), *model);
  }
  const auto is_sound = [&](Placements& placements, const Dims& shape, bool is_output) {
    for (int dim = 0; dim < mesh_shape.size(); ++dim) {
      if (!meets(mesh_shape, shape, placements, dim, chosen[dim]->needs)) return false;
    }
    return settle_partials(placements, is_output);
  };
  for (size_t i = 0; i < rule.inputs.size(); ++i) {
    if (!is_sound(rule.inputs[i], call.inputs[i].shape(), false)) return std::nullopt;
  }
  if (call.op->only_reshapes) {
    std::optional<Placements> placements =
        reshaped_placements(Layout(mesh_shape, call.inputs[0].shape(), rule.inputs[0]), outputs[0].shape());
    if (!placements) return std::nullopt;
    rule.outputs[0] = std::move(*placements);
  }
  for (size_t i = 0; i < rule.outputs.size(); ++i) {
    if (!is_sound(rule.outputs[i], outputs[i].shape(), true)) return std::nullopt;
  }
  return rule;
}

}  // namespace

Tensors abstract_inputs(const PlacedCall& call) {
  Tensors inputs;
  for (const Spec& spec : call.inputs) inputs.push_back(Tensor::abstract(spec.shape(), spec.dtype()));
  return inputs;
}

void for_each_rule(const PlacedCall& call, const Tensors& outputs, const std::function<bool(const Rule&)>& visit) {
  const Tensors inputs = abstract_inputs(call);
  std::vector<AxisRule> rules;
  if (call.op->rules) rules = call.op->rules({inputs, outputs, call.args});
  std::vector<std::vector<AxisRule>> choices;
  Dims counts;
  for (int dim = 0; dim < call.inputs[0].mesh().ndim(); ++dim) {
    choices.push_back(choices_for(call, rules, outputs.size(), dim));
    counts.push_back(static_cast<int64_t>(choices.back().size()));
  }
  // On a mesh of many dimensions, only the choices that change least are combined; all-R is always one of them.
  constexpr double most_combinations = 20'000;
  const auto combinations = [&] {
    double total = 1;
    for (const int64_t count : counts) total *= static_cast<double>(count);
    return total;
  };
  while (combinations() > most_combinations) {
    const auto widest = static_cast<int>(std::ranges::max_element(counts) - counts.begin());
    const bool last_is_all_r = std::ranges::all_of(choices[widest].back().inputs, &Placement::is_replicate);
    choices[widest].erase(choices[widest].end() - (last_is_all_r ? 2 : 1));
    --counts[widest];
  }

  std::vector<const Spec*> models;
  for (const Spec& input : call.inputs) {
    const auto is_alike = [&](const Spec* model) { return model->placements() == input.placements(); };
    if (std::ranges::any_of(input.placements(), &Placement::has_turn) && std::ranges::none_of(models, is_alike))
      models.push_back(&input);
  }
  models.push_back(nullptr);

  std::vector<const AxisRule*> chosen(choices.size());
  for (int64_t index = 0; index < product(counts); ++index) {
    const Dims choice = unravel(index, counts);
    for (int dim = 0; dim < choice.size(); ++dim) chosen[dim] = &choices[dim][choice[dim]];
    for (const Spec* model : models) {
      const std::optional<Rule> rule = assemble(call, outputs, chosen, model);
      if (rule && !visit(*rule)) return;
    }
  }
}

}  // namespace shardsim::internal
