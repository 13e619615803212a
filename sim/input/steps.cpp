#include "sim/input/steps.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/ops/draws.hpp"
#include "sim/input/expectations.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/step_kinds.hpp"

namespace shardsim::internal {
namespace {

std::vector<int> read_indices(const Node& list, int count) {
  std::vector<int> indices;
  for (const Node& item : list.items()) indices.push_back(static_cast<int>(item.as_integer(0, count - 1)));
  if (indices.empty()) list.fail("the list is empty, so the step would never run");
  return indices;
}

/// Narrows `allowed`, in which empty stands for all, to those in `list`.
void narrow_to(const Node& list, int count, std::vector<int>& allowed) {
  std::vector<int> listed = read_indices(list, count);
  std::erase_if(listed, [&](int one) { return !allowed.empty() && std::ranges::count(allowed, one) == 0; });
  if (listed.empty()) list.fail("a block around this allows none of these, so the step would never run");
  allowed = std::move(listed);
}

std::vector<Node> items_under(const Node& step, std::string_view key) {
  const std::optional<Node> list = step.find(key);
  return list ? list->items() : std::vector<Node>{};
}

/// Its first result, or else its first operand.
std::string subject_of(const Node& node, const std::string& op) {
  for (const char* key : {"out", "in"}) {
    const std::vector<Node> names = items_under(node, key);
    if (!names.empty() && names[0].is_string()) return names[0].as_string();
  }
  return op;
}

void add_operands(const std::vector<Node>& names, Step& step) {
  for (const Node& name : names) step.operands.push_back({name.as_string(), name.origin()});
}

[[noreturn]] void refuse_unknown_op(const Node& node, const Registry& registry) {
  std::vector<std::string> known = registry.names();
  for (const std::string& name : registry.names()) {
    if (registry.get(name)->pointwise) known.push_back(std::string(foreach_prefix) + name);
  }
  for (const auto& entry : step_kinds()) known.push_back(entry.first);
  known.emplace_back("_foreach_norm");
  node.at("op").fail(unknown_name("op", node.at("op").as_string(), known));
}

std::optional<Rule> read_forced_rule(const Node& node) {
  const std::optional<Node> rule = node.find("rule");
  return rule ? std::optional(rule->blame([&] { return parse_rule(rule->as_string()); })) : std::nullopt;
}

/// "same_on" is the step's, so the op would leave it out of the arguments that it suggests.
void check_names_of_random_call(const Node& args, const Op& op) {
  std::vector<std::string> known{"same_on"};
  for (const Param& param : op.params) {
    known.push_back(param.name);
    known.insert(known.end(), param.aliases.begin(), param.aliases.end());
  }
  for (const auto& [name, value] : args.members()) {
    if (std::ranges::count(known, name) == 0) value.fail(unknown_name("argument", name, known));
  }
}

operation::Call read_call(const Node& node, const std::shared_ptr<const Op>& op, size_t operands,
                          const Meshes& meshes) {
  const std::optional<Rule> rule = read_forced_rule(node);
  if (!op->draws_for(operands)) return {op, read_bound_args(node, *op, static_cast<int>(operands)), rule};
  const std::optional<Node> args = node.find("args");
  if (args) check_names_of_random_call(*args, *op);
  operation::Call call{op, read_bound_args(node, *op, op->most_operands, "same_on"), rule};
  const std::optional<Node> same_on = args ? args->find("same_on") : std::nullopt;
  if (same_on && !same_on->is_null() && !same_on->items().empty())
    call.same_on = meshes.dims_named(*same_on, meshes.root(node));
  if (op->draw == Draw::Kept && !drops(call.args) && call.args.real("p") >= 0 && call.args.real("p") <= 1) {
    // It gives its operand as it is placed, a Partial too.
    const std::shared_ptr<const Op> copy = Registry().get("clone");
    return {copy, copy->bind({}, 1), rule};
  }
  return call;
}

/// The op that a `_foreach` applies to each element, or null, and the argument that its scalar stands for.
std::pair<std::shared_ptr<const Op>, std::string> element_op(const std::string& name, const Registry& registry) {
  if (name == "norm") return {registry.get("linalg_vector_norm"), "ord"};
  if (name == "clamp_min") return {registry.get("maximum"), "other"};
  if (name == "clamp_max") return {registry.get("minimum"), "other"};
  const std::shared_ptr<const Op> op = registry.find(name);
  if (!op || (!op->pointwise && !op->composition)) return {};
  for (const char* scalar : {"other", "exponent", "weight", "value", "fill_value", "min"}) {
    if (std::ranges::count(op->params, scalar, &Param::name) > 0) return {op, scalar};
  }
  return {op, "scalar"};
}

/// One item for each of `count` elements, or a single one that serves them all.
std::vector<Node> items_for_elements(const Node& list, size_t count) {
  std::vector<Node> items = list.items();
  if (items.size() != 1 && items.size() != count)
    list.fail(fmt::format("expected {} entries, as in the first list, and found {}", count, items.size()));
  return items;
}

void read_foreach(const Node& node, const Registry& registry, Step& step) {
  const auto [op, scalar_name] = element_op(step.op.substr(foreach_prefix.size()), registry);
  if (!op) refuse_unknown_op(node, registry);
  const std::optional<Rule> rule = read_forced_rule(node);
  const std::vector<Node> lists = node.at("in").items();
  if (lists.empty() || !lists[0].is_array() || lists[0].items().empty()) {
    node.at("in").fail("expected a list of lists of tensors, one list for each operand");
  }
  const size_t count = lists[0].items().size();
  operation::ForEach each;
  for (const Node& list : lists) {
    const std::vector<Node> names = items_for_elements(list, count);
    each.list_sizes.push_back(names.size());
    add_operands(names, step);
  }
  Args args;
  std::vector<Node> scalars;
  for (const auto& [key, value] : node.find("args") ? node.at("args").members() : Node::Members{}) {
    if (key == "scalar" || key == "scalars") {
      scalars = items_for_elements(value, count);
    } else if (!value.is_null()) {
      args.set(key, value.is_string() && !value.scalar() ? ArgValue(value.as_string()) : ArgValue(value.as_scalar()));
      // Of two ways to give the scalar, the later counts.
      if (key == scalar_name) scalars.clear();
    }
  }
  for (size_t element = 0; element < count; ++element) {
    if (!scalars.empty()) args.set(scalar_name, scalars[scalars.size() == 1 ? 0 : element].as_scalar());
    each.calls.push_back({op, op->bind(args, static_cast<int>(lists.size())), rule});
  }
  step.operation = std::move(each);
}

void read_operation(const Node& node, const Meshes& meshes, const Registry& registry, Step& step) {
  const std::vector<Node> operands = items_under(node, "in");
  if (const auto kind = step_kinds().find(step.op); kind != step_kinds().end()) {
    step.operation = kind->second.read(step.op, node, operands.size(), meshes);
    add_operands(operands, step);
  } else if (const std::shared_ptr<const Op> op = registry.find(step.op)) {
    check_operand_count(step.op, node, operands.size(), 1, SIZE_MAX);
    add_operands(operands, step);
    step.operation = read_call(node, op, operands.size(), meshes);
  } else if (step.op.starts_with(foreach_prefix)) {
    read_foreach(node, registry, step);
  } else {
    refuse_unknown_op(node, registry);
  }
}

void read_outputs(const Node& node, Step& step) {
  const std::optional<Node> out = node.find("out");
  const auto* end = std::get_if<operation::MessageEnd>(&step.operation);
  const auto* collective = std::get_if<operation::Collective>(&step.operation);
  const bool is_held = collective != nullptr && collective->call.is_async && (out || !step.operands.empty());
  if (is_held || (end != nullptr && !(end->is_send && end->blocks))) {
    step.outputs = read_names(!is_held && end->is_send && !out ? node.at("in") : node.at("out"));
    if (step.outputs.size() != 1) node.at("out").fail("expected one name");
  } else if (out) {
    if (std::holds_alternative<operation::Check>(step.operation)) out->fail("a check has no result");
    step.outputs = read_names(*out);
  }
}

void read_body(const Node& node, const Meshes& meshes, const Registry& registry, Step& step) {
  if (const std::optional<Node> source = node.find("source")) {
    source->allow_keys({"file", "line"});
    step.source = {source->at("file").as_string(), static_cast<int>(source->at("line").as_integer(0, INT32_MAX))};
  }
  read_operation(node, meshes, registry, step);
  if (const auto expect = node.find("expect"))
    step.expect = read_expectations(*expect, step.when, meshes.root(node).world_size());
  const auto says_nothing = [](const Expectation& item) { return item == Expectation{}; };
  if (std::holds_alternative<operation::Check>(step.operation) &&
      (!step.expect || std::ranges::all_of(step.expect->items, says_nothing))) {
    node.fail(R"(a check with no "expect" has nothing to check)");
  }
  read_outputs(node, step);
}

}  // namespace

When read_when(const Node& node, const Meshes& meshes, int iterations, const When& outer) {
  node.allow_keys({"ranks", "coords", "iterations", "if"});
  const Mesh& root = meshes.root(node);
  When when = outer;
  when.origin = node.origin();
  if (const std::optional<Node> list = node.find("iterations")) narrow_to(*list, iterations, when.iterations);
  if (const std::optional<Node> list = node.find("ranks")) narrow_to(*list, root.world_size(), when.ranks);
  if (const std::optional<Node> coords = node.find("coords")) {
    for (const auto& [name, list] : coords->members()) {
      const MeshAxes axes = meshes.dims_named({name}, root, list);
      when.coordinates.push_back({axes, read_indices(list, axes.group_size())});
    }
  }
  return when;
}

Step read_step(const Node& node, const Meshes& meshes, const Registry& registry, int iterations, const When& outer) {
  node.allow_keys({"op", "in", "out", "args", "rule", "expect", "when", "source", "description"});
  Step step{.when = outer, .origin = node.origin()};
  if (const std::optional<Node> when = node.find("when")) step.when = read_when(*when, meshes, iterations, outer);
  step.op = plain_op_name(node.at("op").as_string());
  step.subject = subject_of(node, step.op);
  try {
    node.blame([&] { read_body(node, meshes, registry, step); });
  } catch (const InputError& error) {
    step.operation = operation::Unreadable{error.what()};
    step.operands.clear();
    step.expect.reset();
  }
  return step;
}

}  // namespace shardsim::internal
