#include "sim/input/iterations.hpp"

#include "core/ops/composition.hpp"
#include "sim/runtime/step.hpp"

namespace shardsim::internal {
namespace {

int64_t calls_of(const Op* op) {
  if (op == nullptr || !op->composition) return 1;
  int64_t calls = 0;
  for (const Composition::Call& call : op->composition->calls) calls += calls_of(call.op.get());
  return std::max<int64_t>(calls, 1);
}

/// A malformed step counts as one, and is refused when it is lowered.
int64_t calls_of(const Node& step, const Registry& registry) {
  const std::optional<Node> op = step.is_object() ? step.find("op") : std::nullopt;
  if (!op || !op->is_string()) return 1;
  const std::string name = plain_op_name(op->as_string());
  if (!name.starts_with(foreach_prefix) || registry.find(name)) return calls_of(registry.find(name).get());
  const std::vector<Node> lists = step.find("in").value_or(step).items();
  const int64_t elements = lists.empty() ? 1 : std::ssize(lists[0].items());
  return elements * calls_of(registry.find(name.substr(foreach_prefix.size())).get());
}

}  // namespace

int read_iterations(const Node& scenario, const std::vector<Occurrence>& steps, const Registry& registry) {
  const std::optional<Node> count = scenario.find("iterations");
  const int64_t iterations = count ? count->as_integer(1, most_steps) : 1;
  int64_t calls = 0;
  for (const Occurrence& step : steps) {
    calls += calls_of(step.node, registry);
    if (iterations * calls <= most_steps) continue;
    (calls > most_steps ? step.node : *count)
        .fail(fmt::format("the program would take more than the limit of {} steps, with the calls inside them",
                          most_steps));
  }
  const std::optional<Node> tensors = scenario.find("tensors");
  if (iterations > 1 && tensors && iterations * std::ssize(unrolled_tensors(*tensors)) > most_steps) {
    count->fail(fmt::format("each iteration renews every tensor, which is past the limit of {} in all", most_steps));
  }
  return static_cast<int>(iterations);
}

}  // namespace shardsim::internal
