#include "sim/input/fields.hpp"

#include <algorithm>
#include <climits>

#include "core/base/text.hpp"
#include "sim/runtime/written_forms.hpp"

namespace shardsim::internal {
namespace {

Placement read_placement(const Node& node) {
  return node.blame([&] { return parse_placement(node.as_string()); });
}

ArgValue read_arg(const Node& node) {
  if (node.is_null()) return std::monostate{};
  if (const std::optional<Scalar> scalar = node.scalar()) return *scalar;
  if (node.is_string()) return node.as_string();
  if (node.is_object()) node.fail("expected a number, a word, null or a list of integers, not an object");
  Integers integers;
  for (const Node& item : node.items()) integers.push_back(item.as_integer());
  return integers;
}

/// Whether `argument` alone, with no other required, is refused with `message`.
bool is_cause(const Args::Entry& argument, Op op, int operand_count, std::string_view message) {
  for (Param& param : op.params) param.fallback = param.fallback.value_or(std::monostate{});
  const auto is_refused = [&](const Args& args) {
    try {
      op.bind(args, operand_count);
      return false;
    } catch (const Refusal& refusal) {
      return refusal.what() == message;
    }
  };
  return is_refused({argument}) && !is_refused({});
}

}  // namespace

Dims read_shape(const Node& node) {
  const std::vector<Node> sizes = node.items();
  if (std::ssize(sizes) > limits::tensor_dims) {
    node.fail(fmt::format("a shape of {} dimensions is past the limit of {}", sizes.size(), limits::tensor_dims));
  }
  Dims shape;
  for (const Node& size : sizes) shape.push_back(size.as_integer());
  node.blame([&] { check_shape(shape); });
  return shape;
}

DType read_dtype(const Node& node) {
  return node.blame([&] { return parse_dtype(node.as_string()); });
}

std::vector<std::string> read_names(const Node& node) {
  std::vector<std::string> names;
  for (const Node& item : node.items()) {
    if (item.as_string().empty()) item.fail("a name cannot be empty");
    names.push_back(item.as_string());
  }
  return names;
}

WrittenPlacements read_placements(const Node& node) {
  if (node.is_string()) return {node.blame([&] { return parse_placements(node.as_string()); }), node.origin()};
  if (node.is_object()) {
    std::vector<WrittenPlacements::ByName> named;
    for (const auto& [name, item] : node.members()) named.push_back({name, read_placement(item), item.origin()});
    return {std::move(named), node.origin()};
  }
  Placements placements;
  for (const Node& item : node.items()) placements.push_back(read_placement(item));
  return {std::move(placements), node.origin()};
}

Placements read_placements(const Node& node, const Mesh& mesh) { return placements_on(mesh, read_placements(node)); }

Transport read_transport(const Node& node) {
  const std::string& name = node.as_string();
  if (name != "nccl" && name != "gloo") node.fail(unknown_name("transport", name, {"nccl", "gloo"}));
  return name == "nccl" ? Transport::Nccl : Transport::Gloo;
}

CallCounts read_call_counts(const Node& node) {
  node.allow_keys({"all_gather", "all_reduce", "reduce_scatter", "all_to_all", "broadcast", "barrier", "permute_ranks",
                   "exchange", "send", "recv"});
  CallCounts counts;
  for (const auto& [name, value] : node.members()) {
    if (const int64_t count = value.as_integer(0, INT_MAX); count > 0) counts[name] = static_cast<int>(count);
  }
  return counts;
}

Args read_args(const Node& call, std::string_view left_out) {
  constexpr size_t most_args = 64;
  Args args;
  if (const std::optional<Node> given = call.find("args")) {
    const auto members = given->members();
    if (members.size() > most_args) given->fail(fmt::format("past the limit of {} arguments", most_args));
    for (const auto& [name, value] : members) {
      if (left_out.empty() || name != left_out) args.set(name, read_arg(value));
    }
  }
  return args;
}

Args read_bound_args(const Node& call, const Op& op, int operand_count, std::string_view left_out) {
  const Args given = read_args(call, left_out);
  try {
    return op.bind(given, operand_count);
  } catch (const Refusal& refusal) {
    for (const Args::Entry& argument : given.entries()) {
      if (is_cause(argument, op, operand_count, refusal.what()))
        call.at("args").at(argument.first).fail(refusal.what());
    }
    call.fail(refusal.what());
  }
}

}  // namespace shardsim::internal
