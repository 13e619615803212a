#include "sim/judges/rules/replay.hpp"

#include "core/ops/composition.hpp"
#include "sim/input/json/writer.hpp"

namespace shardsim::internal::rules {
namespace {

std::string json_integers(const auto& integers) {
  std::vector<std::string> items;
  items.reserve(integers.size());
  for (const int64_t integer : integers) items.push_back(std::to_string(integer));
  return json_array(items);
}

std::string json_data(const Tensor& tensor) {
  std::vector<std::string> items(tensor.numel());
  for (int64_t i = 0; i < tensor.numel(); ++i) items[i] = json_scalar(tensor.at(i));
  return json_array(items);
}

std::string json_arg(const ArgValue& value) {
  if (const auto* scalar = std::get_if<Scalar>(&value)) return json_scalar(*scalar);
  if (const auto* word = std::get_if<std::string>(&value)) return json_quote(*word);
  if (const auto* integers = std::get_if<Integers>(&value)) return json_integers(*integers);
  return "null";
}

JsonMembers step_for(const Composition::Call& call) {
  JsonMembers step{
      {"op", json_quote(call.op->name)}, {"in", json_strings(call.inputs)}, {"out", json_strings(call.outputs)}};
  const Args stated = stated_args(*call.op, widened(*call.op, call.args));
  JsonMembers args;
  for (const auto& [name, value] : stated.entries()) args.emplace_back(name, json_arg(value));
  if (!args.empty()) step.emplace_back("args", json_object(args));
  return step;
}

void define(const Op& op, JsonMembers& definitions) {
  if (!op.composition || std::ranges::count(definitions, op.name, &JsonMembers::value_type::first) > 0) return;
  std::vector<std::string> steps;
  for (const Composition::Call& call : op.composition->calls) {
    define(*call.op, definitions);
    steps.push_back(json_object(step_for(call)));
  }
  definitions.emplace_back(op.name, json_object({{"in", json_strings(op.composition->inputs)},
                                                 {"out", json_strings(op.composition->outputs)},
                                                 {"steps", json_array(steps)}}));
}

std::string json_tensor(const Counterexample& example, size_t input) {
  const Tensor& whole = example.inputs[input];
  const Placements& placements = example.rule.inputs[input];
  std::vector<std::string> spelt;
  for (const Placement& placement : placements) spelt.push_back(to_string(placement));
  JsonMembers tensor{{"shape", json_integers(whole.shape())},
                     {"dtype", json_quote(name_of(whole.dtype()))},
                     {"placements", json_strings(spelt)}};
  if (std::ranges::any_of(placements, [](const Placement& placement) { return placement.is_partial(); })) {
    std::vector<std::string> shards;
    for (const Tensor& shard : example.placed_inputs[input]) shards.push_back(json_data(shard));
    tensor.emplace_back("shards", json_array(shards));
  } else {
    tensor.emplace_back("data", json_data(whole));
  }
  return json_object(tensor);
}

std::vector<std::string> numbered(const std::string& name, size_t count) {
  std::vector<std::string> names(count, name);
  for (size_t i = 0; i < count && count > 1; ++i) names[i] += std::to_string(i);
  return names;
}

}  // namespace

std::string replay_scenario(const RuleProblem& problem, const Counterexample& example) {
  const std::string rule = to_string(example.rule);
  JsonMembers scenario{{"name", json_quote(fmt::format("counterexample to {}: {}", problem.call(), rule))},
                       {"mesh", json_object({{"shape", json_integers(example.size_case->mesh)}})}};
  JsonMembers ops;
  define(*problem.op, ops);
  if (!ops.empty()) scenario.emplace_back("ops", json_object(ops));

  const Composition::Call call{problem.op, numbered("x", example.inputs.size()), numbered("y", example.outputs.size()),
                               problem.args};
  JsonMembers tensors;
  for (size_t i = 0; i < call.inputs.size(); ++i) tensors.emplace_back(call.inputs[i], json_tensor(example, i));
  scenario.emplace_back("tensors", json_object(tensors));
  JsonMembers step = step_for(call);
  step.emplace_back("rule", json_quote(rule));
  scenario.emplace_back("steps", json_array({json_object(step)}));
  return json_object(scenario);
}

}  // namespace shardsim::internal::rules
