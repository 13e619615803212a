// Any bytes must give a result or an input error: no other exception, no sanitizer report and no hang.
#include <algorithm>

#include "sim/input/inputs.hpp"
#include "sim/input/scenario.hpp"
#include "sim/input/tensors.hpp"
#include "sim/run/run_scenario.hpp"
#include "sim/runtime/simulator.hpp"

namespace shardsim::internal {
namespace {

/// The product of a number or a list of them.
double product_of(const Node& node) {
  double result = 1;
  for (const Node& item : node.items()) result *= item.is_number() ? item.as_scalar().real() : 1;
  return result;
}

/// Whether it asks for much work within the limits, which is no fault. What is past them must be refused quickly.
/// A file that `sweeps` with "*" has a move for each pair of layouts.
bool is_slow(const Node& node, bool sweeps) {
  const auto is_slow_part = [&](const Node& part) { return is_slow(part, sweeps); };
  if (node.is_array()) return std::ranges::any_of(node.items(), is_slow_part);
  if (!node.is_object()) return false;
  const auto is_between = [](const std::optional<Node>& count, double quick, double limit) {
    return count && product_of(*count) > quick && product_of(*count) <= limit;
  };
  const std::optional<Node> mesh = node.find("mesh");
  const std::optional<Node> shape = node.find("shape");
  return (mesh && mesh->is_object() && is_between(mesh->find("shape"), 64, limits::ranks)) ||
         (sweeps && shape && shape->items().size() > 2) || is_between(node.find("repeat"), 8, most_steps) ||
         is_between(node.find("iterations"), 8, most_steps) ||
         std::ranges::any_of(node.members(), is_slow_part, &std::pair<std::string, Node>::second);
}

/// Rules are loaded, which plans their sizes and runs a trial, but are not decided: that takes hundreds of trials.
DecidedRules skipped_rules(const Node& scenario) {
  DecidedRules decided;
  if (const std::optional<Node> rules = scenario.find("rules")) {
    for (size_t entry = 0; entry < rules->items().size(); ++entry) decided[entry] = {};
  }
  return decided;
}

void run(const NamedScenario& input) {
  static const std::unique_ptr<Backend> backend = make_simulator();
  const Scenario scenario = read_scenario(input.node, input.name);
  for (const bool shapes_only : {true, false}) {
    run_scenario(scenario, *backend, {{.shapes_only = shapes_only, .max_memory = 64 << 10}}, skipped_rules(input.node));
  }
}

}  // namespace
}  // namespace shardsim::internal

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace shardsim::internal;
  constexpr int leave_out_of_corpus = -1;
  try {
    const std::string text(reinterpret_cast<const char*>(data), size);
    const Node document = Node::parse(text, "fuzz.json");
    if (is_slow(document, text.find(R"("*")") != std::string::npos)) return leave_out_of_corpus;
    for (const NamedScenario& input : scenarios_in(document)) run(input);
  } catch (const InputError&) {
    return 0;
  } catch (const Refusal&) {
    // The runner makes it an input error of the whole scenario.
    return 0;
  }
  return 0;
}
