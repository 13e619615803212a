#include "sim/input/fields.hpp"

#include <algorithm>
#include <map>

#include "core/base/text.hpp"
#include "core/layout/layout.hpp"
#include "core/ops/composition.hpp"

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

/// Adds each of the user's ops to a registry, after those that it calls.
class OpReader {
 public:
  explicit OpReader(const Node& ops) {
    for (auto& [name, node] : ops.members()) unread_.emplace(name, node);
  }

  Registry read_all() {
    while (!unread_.empty()) read(unread_.begin());
    return std::move(registry_);
  }

 private:
  using Definitions = std::map<std::string, Node>;

  void read(Definitions::iterator definition) {
    const std::string name = definition->first;
    const Node node = definition->second;
    unread_.erase(definition);
    if (registry_.find(name)) node.fail(fmt::format("the name {} is taken by another op", in_quotes(name)));
    if (std::ssize(reading_) >= limits::op_nesting) {
      node.fail(fmt::format("the nesting of ops is past the limit of {}", limits::op_nesting));
    }
    node.allow_keys({"in", "out", "steps", "description"});
    reading_.push_back(name);
    Composition composition{read_names(node.at("in")), read_names(node.at("out")), {}};
    for (const Node& step : node.at("steps").items()) composition.calls.push_back(read_call(step));
    reading_.pop_back();
    node.blame([&] { registry_.add(compose(name, std::move(composition))); });
  }

  Composition::Call read_call(const Node& step) {
    step.allow_keys({"op", "in", "out", "args", "description"});
    const Node name = step.at("op");
    if (std::ranges::find(reading_, name.as_string()) != reading_.end()) {
      name.fail(fmt::format("op {} is recursive: it is defined in terms of itself", in_quotes(name.as_string())));
    }
    if (const auto needed = unread_.find(name.as_string()); needed != unread_.end()) read(needed);
    Composition::Call call{name.blame([&] { return registry_.get(name.as_string()); }),
                           read_names(step.at("in")),
                           read_names(step.at("out")),
                           {}};
    call.args = read_bound_args(step, *call.op, static_cast<int>(call.inputs.size()));
    return call;
  }

  Definitions unread_;
  std::vector<std::string> reading_;
  Registry registry_;
};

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

Placements read_placements(const Node& node, const Mesh& mesh) {
  Placements placements;
  if (node.is_string()) {
    placements = node.blame([&] { return parse_placements(node.as_string()); });
  } else if (node.is_object()) {
    placements.resize(mesh.ndim());
    for (const auto& member : node.members()) {
      placements[member.second.blame([&] { return mesh.dim_named(member.first); })] = read_placement(member.second);
    }
  } else {
    for (const Node& item : node.items()) placements.push_back(read_placement(item));
  }
  // The tensor's shape is not known here, so this checks all but its shards.
  Placements unsharded = placements;
  std::ranges::replace_if(unsharded, &Placement::is_shard, Placement::replicate());
  node.blame([&] { return Layout(mesh.shape(), {}, unsharded); });
  return placements;
}

Args read_args(const Node& call) {
  constexpr size_t most_args = 64;
  Args args;
  if (const std::optional<Node> given = call.find("args")) {
    const auto members = given->members();
    if (members.size() > most_args) given->fail(fmt::format("past the limit of {} arguments", most_args));
    for (const auto& [name, value] : members) args.set(name, read_arg(value));
  }
  return args;
}

Args read_bound_args(const Node& call, const Op& op, int operand_count) {
  const Args given = read_args(call);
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

Registry read_ops(const Node& scenario) {
  const std::optional<Node> ops = scenario.find("ops");
  return ops ? OpReader(*ops).read_all() : Registry();
}

}  // namespace shardsim::internal
