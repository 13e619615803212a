#include "sim/input/user_ops.hpp"

#include <algorithm>
#include <map>

#include "core/base/text.hpp"
#include "core/ops/composition.hpp"
#include "sim/input/fields.hpp"

namespace shardsim::internal {
namespace {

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
    const std::vector<std::string> inputs = read_names(node.at("in"));
    const std::vector<std::string> outputs = read_names(node.at("out"));
    std::vector<Composition::Call> calls;
    for (const Node& step : node.at("steps").items()) calls.push_back(read_call(step));
    reading_.pop_back();
    node.blame([&] { registry_.add(compose({name, inputs, outputs, std::move(calls)})); });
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
    if (call.op->draws_for(call.inputs.size())) {
      step.fail(fmt::format("inside an op, {} draws nothing; give it its {} as a second operand", call.op->name,
                            call.op->operands.back()));
    }
    call.args = read_bound_args(step, *call.op, static_cast<int>(call.inputs.size()));
    return call;
  }

  Definitions unread_;
  std::vector<std::string> reading_;
  Registry registry_;
};

}  // namespace

Registry read_ops(const Node& scenario) {
  const std::optional<Node> ops = scenario.find("ops");
  return ops ? OpReader(*ops).read_all() : Registry();
}

}  // namespace shardsim::internal
