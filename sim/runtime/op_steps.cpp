// Steps that call an op, on tensors or on lists of them.
#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/tensor/scratch_meter.hpp"
#include "sim/input/fields.hpp"
#include "sim/runtime/step.hpp"

namespace shardsim::internal {
namespace {

const Op& find_op(const Step& step) {
  if (const std::shared_ptr<const Op> op = step.registry.find(step.op)) return *op;
  std::vector<std::string> known = step.registry.names();
  for (const std::string& name : step.registry.names()) {
    if (step.registry.get(name)->pointwise) known.push_back(std::string(foreach_prefix) + name);
  }
  for (const auto& entry : step_kinds()) known.push_back(entry.first);
  known.emplace_back("_foreach_norm");
  step.node.at("op").fail(unknown_name("op", step.node.at("op").as_string(), known));
}

std::optional<Rule> forced_rule(const Step& step) {
  const std::optional<Node> rule = step.node.find("rule");
  return rule ? std::optional(rule->blame([&] { return parse_rule(rule->as_string()); })) : std::nullopt;
}

/// As shape inference sees them: a placed tensor whole, and a per-rank one on one rank.
double largest_bytes(const Values& values) {
  int64_t largest = 0;
  for (const Value& value : values) {
    const auto add = [&](const Dims& shape) { largest = std::max(largest, product(shape) * size_of(value->dtype())); };
    if (value->is_placed()) {
      add(value->spec().shape());
    } else {
      std::ranges::for_each(value->local->shapes->shapes, add);
    }
  }
  return static_cast<double>(largest);
}

Values call(const Step& step, const Op& op, const Values& inputs, const Args& args, const std::optional<Rule>& rule) {
  const ScratchMeter meter;
  Values results = step.lowering().call(op, inputs, args, rule ? &*rule : nullptr);
  const Ranks ranks = step.lowering().code.ranks;
  // The estimate of memory already allows for operands and results, and for widening them.
  if (meter.largest_bytes() > 2 * std::max(largest_bytes(inputs), largest_bytes(results))) {
    const int copies = inputs[0]->is_placed() ? 1 : ranks->population[0];
    step.engine.scratch_bytes = std::max(step.engine.scratch_bytes, meter.largest_bytes() * copies);
  }
  for (const Value& result : results) {
    if (const int dims = result->local->shape_on(ranks->first_rank[0]).size(); dims > limits::tensor_dims) {
      refuse("{} gives {} dimensions, past the limit of {}", op.name, dims, limits::tensor_dims);
    }
  }
  return results;
}

/// The op that a `_foreach` applies to each element, and the argument that its scalar stands for.
std::pair<const Op*, std::string> element_op(const Step& step) {
  const std::string name = step.op.substr(foreach_prefix.size());
  if (name == "norm") return {&builtin("linalg_vector_norm"), "ord"};
  if (name == "clamp_min") return {&builtin("maximum"), "other"};
  if (name == "clamp_max") return {&builtin("minimum"), "other"};
  const std::shared_ptr<const Op> op = step.registry.find(name);
  if (!op || (!op->pointwise && !op->composition)) return {&find_op(step), ""};
  for (const char* scalar : {"other", "exponent", "weight", "value", "fill_value", "min"}) {
    if (std::ranges::count(op->params, scalar, &Param::name) > 0) return {op.get(), scalar};
  }
  return {op.get(), "scalar"};
}

/// Item `index` of a list with one for each element; a single item serves them all.
Node for_element(const Node& list, size_t index, size_t count) {
  const std::vector<Node> items = list.items();
  if (items.size() == 1) return items[0];
  if (items.size() != count)
    list.fail(fmt::format("expected {} entries, as in the first list, and found {}", count, items.size()));
  return items[index];
}

Values lower_foreach(const Step& step) {
  const auto [op, scalar_name] = element_op(step);
  const std::optional<Rule> rule = forced_rule(step);
  const std::vector<Node> lists = step.node.at("in").items();
  if (lists.empty() || !lists[0].is_array() || lists[0].items().empty()) {
    step.node.at("in").fail("expected a list of lists of tensors, one list for each operand");
  }
  const size_t count = lists[0].items().size();
  const std::optional<Node> given = step.node.find("args");
  Values outputs;
  for (size_t index = 0; index < count; ++index) {
    Values inputs;
    for (const Node& list : lists) inputs.push_back(step.names.read(for_element(list, index, count)));
    Args args;
    for (const auto& [key, node] : given ? given->members() : std::vector<std::pair<std::string, Node>>{}) {
      if (key == "scalar" || key == "scalars") {
        args.set(scalar_name, for_element(node, index, count).as_scalar());
      } else if (!node.is_null()) {
        args.set(key, node.is_string() && !node.scalar() ? ArgValue(node.as_string()) : ArgValue(node.as_scalar()));
      }
    }
    const Values results = call(step, *op, inputs, op->bind(args, static_cast<int>(inputs.size())), rule);
    outputs.insert(outputs.end(), results.begin(), results.end());
  }
  return outputs;
}

}  // namespace

Values lower_op_step(const Step& step) {
  if (step.op.starts_with(foreach_prefix) && !step.registry.find(step.op)) return lower_foreach(step);
  const Op& op = find_op(step);
  const Values inputs = step.inputs(1, SIZE_MAX);
  const std::optional<Rule> rule = forced_rule(step);
  return call(step, op, inputs, read_bound_args(step.node, op, static_cast<int>(inputs.size())), rule);
}

}  // namespace shardsim::internal
