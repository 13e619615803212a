#include "sim/input/rule_entry.hpp"

#include <algorithm>
#include <cctype>

#include "core/base/text.hpp"
#include "core/ops/draws.hpp"
#include "sim/input/fields.hpp"

namespace shardsim::internal {
namespace {

using rules::RuleInput;
using rules::RuleProblem;
using rules::Size;

std::vector<Node> nonempty_items(const Node& node, std::string_view what) {
  std::vector<Node> items = node.items();
  if (items.empty()) node.fail(fmt::format("expected at least one {}: there is nothing to check", what));
  return items;
}

Size read_size(const Node& node, RuleProblem& problem) {
  if (!node.is_string()) return {node.as_integer(0, limits::elements)};
  const std::string& name = node.as_string();
  const auto is_name_letter = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter > 127;
  };
  if (name.empty() || (name[0] >= '0' && name[0] <= '9') || !std::ranges::all_of(name, is_name_letter)) {
    node.fail(fmt::format("a size is a number or a name such as \"n\", not {}", in_quotes(name)));
  }
  return problem.named(name);
}

RuleInput read_input(const Node& node, RuleProblem& problem) {
  RuleInput input;
  if (node.is_object()) {
    node.allow_keys({"shape", "dtype", "range"});
    if (const std::optional<Node> dtype = node.find("dtype")) input.dtype = read_dtype(*dtype);
  }
  const Node shape = node.is_object() ? node.at("shape") : node;
  const std::vector<Node> sizes = shape.items();
  if (std::ssize(sizes) > limits::tensor_dims) {
    shape.fail(fmt::format("a shape of {} dimensions is past the limit of {}", sizes.size(), limits::tensor_dims));
  }
  for (const Node& size : sizes) input.shape.push_back(read_size(size, problem));
  return input;
}

RuleInput::Range read_size_range(const Node& node, DType dtype, RuleProblem& problem) {
  const std::vector<Node> bounds = node.items();
  if (bounds.size() != 2) node.fail("a range is [low, high], and leaves out high");
  if (dtype == DType::Bool) node.fail("a bool takes no range");
  const auto read_bound = [&](const Node& bound) -> Size {
    const int64_t most =
        is_floating(dtype) ? limits::rule_range : std::min(facts_of(dtype).highest, limits::rule_range - 1) + 1;
    if (!bound.is_string()) return {bound.as_integer(dtype == DType::UInt8 ? 0 : -most, most)};
    if (std::ranges::count(problem.size_names, bound.as_string()) == 0) {
      bound.fail(unknown_name("size", bound.as_string(), problem.size_names));
    }
    return problem.named(bound.as_string());
  };
  const RuleInput::Range range{read_bound(bounds[0]), read_bound(bounds[1])};
  if (!range.low.is_named() && !range.high.is_named() && range.low.number >= range.high.number) {
    node.fail("the range is empty: it leaves out its upper end");
  }
  return range;
}

void read_operand_shapes(const Node& node, RuleProblem& problem) {
  std::vector<Node> inputs = nonempty_items(node, "input");
  const auto is_size = [](const Node& item) { return item.is_number() || item.is_string(); };
  // For an op with more operands, ["m", "n"] stays two shapes of one dimension each.
  if ((problem.op->most_operands == 1 || problem.op->draw != Draw::None) && std::ranges::all_of(inputs, is_size))
    inputs = {node};
  if (std::ssize(inputs) > limits::rule_operands) {
    node.fail(fmt::format("{} inputs are past the limit of {}", inputs.size(), limits::rule_operands));
  }
  for (const Node& input : inputs) problem.inputs.push_back(read_input(input, problem));
  // A range may use a name that only a later shape brings in.
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Node> range = inputs[i].is_object() ? inputs[i].find("range") : std::nullopt;
    if (range) problem.inputs[i].range = read_size_range(*range, problem.inputs[i].dtype, problem);
  }
}

Dims read_mesh_shape(const Node& node) {
  const Dims shape = read_shape(node);
  if (node.blame([&] { return Mesh(shape).size(); }) > limits::rule_ranks) {
    node.fail(fmt::format("past the limit of {} ranks for rules", limits::rule_ranks));
  }
  return shape;
}

void read_meshes(const Node& entry, RuleProblem& problem) {
  const std::optional<Node> world_sizes = entry.find("world_sizes");
  const std::optional<Node> mesh_shapes = entry.find("mesh_shapes");
  if (world_sizes && mesh_shapes) mesh_shapes->fail(R"(give "world_sizes" or "mesh_shapes", not both)");
  if (world_sizes) {
    problem.meshes.clear();
    for (const Node& size : nonempty_items(*world_sizes, "size")) {
      problem.meshes.push_back({size.as_integer(1, limits::rule_ranks)});
    }
  } else if (mesh_shapes) {
    const std::vector<Node> shapes = nonempty_items(*mesh_shapes, "shape");
    problem.meshes.clear();
    for (const Node& shape : shapes.front().is_array() ? shapes : std::vector{*mesh_shapes}) {
      problem.meshes.push_back(read_mesh_shape(shape));
    }
  }
}

/// `is_drawn` says whether the random numbers that the op takes were added as its last input.
RuleProblem read_problem(const Node& entry, const Registry& registry, bool& is_drawn) {
  RuleProblem problem;
  const Node name = entry.at("op");
  problem.op = name.blame([&] { return registry.get(name.as_string()); });
  read_operand_shapes(entry.at("inputs"), problem);
  is_drawn = problem.op->draws_for(problem.inputs.size());
  problem.args = read_bound_args(entry, *problem.op, static_cast<int>(problem.inputs.size()) + (is_drawn ? 1 : 0));
  if (is_drawn)
    problem.inputs.push_back(
        {problem.inputs[0].shape, drawn_dtype(*problem.op, problem.args, problem.inputs[0].dtype)});
  read_meshes(entry, problem);
  return problem;
}

/// One of the first `count` verdicts.
Verdict read_verdict(const Node& node, std::string_view what, int count) {
  const auto names = std::span(verdict_names).first(count);
  const auto found = std::ranges::find(names, folded(node.as_string()));
  if (found == names.end()) node.fail(unknown_name(what, node.as_string(), {names.begin(), names.end()}));
  return static_cast<Verdict>(found - names.begin());
}

std::optional<std::vector<Reduction>> read_complete(const Node& node) {
  if (node.is_bool()) return node.as_bool() ? std::optional(std::vector{Reduction::Sum}) : std::nullopt;
  std::vector<Reduction> partials;
  for (const Node& item : node.items()) {
    const Reduction reduction = item.blame([&] { return parse_reduction(item.as_string()); });
    if (reduction == Reduction::Norm) item.fail("a norm has endless orders, so its rules cannot all be listed");
    if (std::ranges::count(partials, reduction) == 0) partials.push_back(reduction);
  }
  return partials;
}

void read_statements(const Node& node, RuleEntry& entry) {
  const auto add = [&](const Node& place, const std::string& text, std::optional<Verdict> expected) {
    entry.statements.push_back({place.blame([&] { return parse_rule(text); }), expected, place.origin()});
  };
  const std::optional<Node> claims = node.find("claims");
  if (claims) {
    // With "complete", an empty list says that no rule holds.
    for (const Node& claim : entry.complete ? claims->items() : nonempty_items(*claims, "claim")) {
      add(claim, claim.as_string(), std::nullopt);
    }
  }
  if (const std::optional<Node> expect = node.find("expect")) {
    const auto members = expect->members();
    if (members.empty()) expect->fail("expected at least one rule: there is nothing to check");
    for (const auto& [rule, verdict] : members)
      add(verdict, rule, read_verdict(verdict, "verdict", verdict_names.size()));
  }
  if (const std::optional<Node> assume = node.find("assume")) {
    entry.assume = static_cast<Condition>(read_verdict(*assume, "assumption", every_condition.size()));
    if (!claims) assume->fail(R"("assume" applies to "claims", and there are none)");
  }
}

}  // namespace

RuleEntry read_rule_entry(const Node& node, const Registry& registry) {
  node.allow_keys({"op", "inputs", "args", "world_sizes", "mesh_shapes", "claims", "assume", "complete", "expect",
                   "special_values", "description"});
  bool is_drawn = false;
  RuleEntry entry{.problem = read_problem(node, registry, is_drawn), .origin = node.origin()};
  if (const std::optional<Node> special = node.find("special_values")) entry.special_values = special->as_bool();
  if (const std::optional<Node> complete = node.find("complete")) {
    if (auto partials = read_complete(*complete)) entry.complete = {std::move(*partials), complete->origin()};
  }
  read_statements(node, entry);
  if (!is_drawn) return entry;
  if (entry.complete)
    node.at("complete").fail("to list all rules of a random op, give its random numbers as a second input");
  for (auto& statement : entry.statements) statement.rule = with_draw(statement.rule);
  return entry;
}

}  // namespace shardsim::internal
