#include "sim/input/default_entry.hpp"

#include <algorithm>
#include <cctype>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

/// Quotes the bare words, which a shell makes tiresome to do, and reads Python's tuples and constants.
std::string as_json(std::string_view text) {
  if (text.find('"') != std::string_view::npos) return std::string(text);
  std::string json;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, std::max<size_t>(1, text.find_first_of("[](){}:, ")));
    text.remove_prefix(word.size());
    const std::string lower = folded(word);
    if (lower == "true" || lower == "false" || lower == "null") {
      json += lower;
    } else if (word == "None") {
      json += "null";
    } else if (word == "(" || word == ")") {
      json += word == "(" ? '[' : ']';
    } else {
      const bool is_name = std::isalpha(static_cast<unsigned char>(word.front())) != 0 || lower == "-inf";
      json += is_name ? Node::of(std::string(word)).dump() : std::string(word);
    }
  }
  return json;
}

Node read_list(std::string_view text) {
  const std::string json = as_json(text);
  return Node::parse(json.starts_with('[') || json.starts_with('{') ? json : "[" + json + "]",
                     std::string(command_line_name));
}

std::pair<std::string, Node> read_argument(const Op& op, const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals + 1 == text.size())
    refuse("an argument is written name=value, not {}", in_quotes(text));
  const std::string name = text.substr(0, equals);
  const std::string value = text.substr(equals + 1);
  const auto param = std::ranges::find(op.params, name, &Param::name);
  const bool is_bare_text = param != op.params.end() && param->type == Param::Type::Text && !value.starts_with('"');
  return {name, Node::parse(is_bare_text ? Node::of(value).dump() : as_json(value), std::string(command_line_name))};
}

bool gives(const Node::Members& args, const Param& param) {
  return std::ranges::any_of(args, [&](const auto& arg) {
    return arg.first == param.name || std::ranges::count(param.aliases, arg.first) > 0;
  });
}

/// Whether the operand at `index` is given as a number, as `other` may be.
bool is_given_as_number(const Op& op, size_t index, const Node::Members& args) {
  if (index >= op.operands.size()) return false;
  const auto param = std::ranges::find(op.params, op.operands[index], &Param::name);
  return param != op.params.end() && gives(args, *param);
}

}  // namespace

Node::Members default_entry(const Registry& registry, std::string_view name, const EntryOverrides& overrides,
                            Node::Members args) {
  const std::shared_ptr<const Op> op = registry.get(name);
  for (const std::string& text : overrides.args) args.push_back(read_argument(*op, text));
  const auto given_operands = std::span(op->operands).first(std::min(op->operands.size(), overrides.inputs.size()));
  for (const std::string& text : op->default_call.args) {
    const auto argument = read_argument(*op, text);
    const auto param = std::ranges::find(op->params, argument.first, &Param::name);
    const bool is_given =
        std::ranges::count(given_operands, argument.first) > 0 || (param != op->params.end() && gives(args, *param));
    if (!is_given) args.push_back(argument);
  }

  std::vector<std::string> inputs = overrides.inputs;
  if (inputs.empty()) {
    inputs = op->default_call.inputs;
    if (inputs.empty()) inputs.assign(op->least_operands, "m,n");
    for (size_t i = inputs.size(); i-- > 1;) {
      if (is_given_as_number(*op, i, args)) inputs.erase(inputs.begin() + static_cast<ptrdiff_t>(i));
    }
  }
  std::vector<Node> operands;
  std::ranges::transform(inputs, std::back_inserter(operands), read_list);

  Node::Members entry{{"op", Node::of(op->name)}, {"inputs", Node::list(operands)}};
  if (!args.empty()) entry.emplace_back("args", Node::object(args, std::string(command_line_name)));
  if (!overrides.world_sizes.empty()) entry.emplace_back("world_sizes", read_list(overrides.world_sizes));
  if (!overrides.mesh_shapes.empty()) entry.emplace_back("mesh_shapes", read_list(overrides.mesh_shapes));
  return entry;
}

}  // namespace shardsim::internal
