#include "sim/program/run_program.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "sim/program/expectations.hpp"
#include "sim/program/step.hpp"
#include "sim/program/tensors.hpp"
#include "sim/program/traffic.hpp"
#include "sim/program/when.hpp"
#include "sim/scenario/fields.hpp"

namespace shardsim::internal {
namespace {

constexpr int64_t most_steps = 1'000'000;

std::string op_of(const Node& step) { return plain_op_name(step.at("op").as_string()); }

/// What a failure of the step is `at`: its first result, or else its first operand.
std::string subject_of(const Node& step) {
  for (const char* key : {"out", "in"}) {
    const std::vector<Node> names = step.find(key) ? step.at(key).items() : std::vector<Node>{};
    if (!names.empty() && names[0].is_string()) return names[0].as_string();
  }
  return op_of(step);
}

/// A generated step may name the line of the program that it came from.
SourceLine source_of(const Node& step) {
  const std::optional<Node> source = step.find("source");
  if (!source) return {step.file(), step.line()};
  source->allow_keys({"file", "line"});
  return {source->at("file").as_string(), static_cast<int>(source->at("line").as_integer(0, INT32_MAX))};
}

class Program {
 public:
  Program(const Node& scenario, const Meshes& meshes, const Registry& registry, Engine& engine)
      : scenario_(scenario),
        meshes_(meshes),
        registry_(registry),
        engine_(engine),
        names_(engine.lowering),
        expectations_(engine, names_, scenario) {}

  /// False if a fault cut it short.
  bool lower();

  /// The place in the file of each of the engine's steps.
  std::vector<Node> origins;
  int64_t steps_taken = 0;

 private:
  void load_tensors();
  void renew_leaves(int iteration);
  void lower_step(const Node& node, int iteration);
  Values results_of(const Step& step);
  void backward(const Step& step);
  void begin(const Node& node, StepLabel label) {
    origins.push_back(node);
    engine_.begin_step(std::move(label));
  }

  const Node& scenario_;
  const Meshes& meshes_;
  const Registry& registry_;
  Engine& engine_;
  Names names_;
  Expectations expectations_;
  /// This iteration's tensors that require a gradient.
  Values leaves_;
};

void Program::load_tensors() {
  if (!scenario_.find("tensors")) return;
  for (const auto& [name, entry] : scenario_.at("tensors").members()) {
    begin(entry, {name, {entry.file(), entry.line()}});
    const Value value = load_tensor(engine_, meshes_, name, entry);
    names_.bind(name, value);
    if (value->requires_grad) leaves_.push_back(value);
  }
}

void Program::renew_leaves(int iteration) {
  engine_.lowering.clear_tape();
  names_.detach_all();
  for (Value& leaf : leaves_) {
    const std::string name = leaf->name;
    const Node entry = scenario_.at("tensors").at(name);
    begin(entry, {name, {entry.file(), entry.line()}, iteration});
    leaf = entry.blame([&] { return engine_.lowering.leaf(names_.read(name), true); });
    names_.bind(name, leaf);
  }
}

bool Program::lower() {
  const std::vector<Node> steps = scenario_.at("steps").items();
  const std::optional<Node> count = scenario_.find("iterations");
  const int iterations = count ? static_cast<int>(count->as_integer(1, most_steps)) : 1;
  if (iterations * static_cast<int64_t>(steps.size()) > most_steps) {
    count.value_or(scenario_).fail(fmt::format("the program would take more than the limit of {} steps", most_steps));
  }
  std::vector<When> whens;
  size_t recorded_steps = 0;
  for (const Node& step : steps) {
    step.allow_keys({"op", "in", "out", "args", "rule", "expect", "when", "source", "description"});
    whens.emplace_back(step, meshes_, engine_.world, iterations);
    if (op_of(step) == "backward") recorded_steps = whens.size();
  }

  Lowering& lowering = engine_.lowering;
  try {
    load_tensors();
    for (int iteration = 0; iteration < iterations; ++iteration) {
      if (iteration > 0) renew_leaves(iteration);
      for (size_t i = 0; i < steps.size(); ++i) {
        if (!whens[i].includes(iteration)) continue;
        lowering.records = i < recorded_steps;
        lowering.messages_carry_gradients = lowering.records && !leaves_.empty();
        const OnRanks takers(lowering.code, whens[i].ranks);
        steps[i].blame([&] { lower_step(steps[i], iteration); });
      }
    }
  } catch (const Fault& fault) {
    engine_.log.fail(engine_.log.next_place(), fault.kind(), fault.what(), true);
    return false;
  }
  return true;
}

void Program::backward(const Step& step) {
  step.allow_args({});
  const Values gradients = engine_.lowering.backward(step.input(), leaves_);
  for (const Value& gradient : gradients) names_.bind(std::string(gradient->name), gradient);
}

Values Program::results_of(const Step& step) {
  if (step.op == "backward") {
    backward(step);
    return {};
  }
  const StepFunction function = find_step(step.op);
  return function != nullptr ? function(step) : lower_op_step(step);
}

void Program::lower_step(const Node& node, int iteration) {
  begin(node, {subject_of(node), source_of(node), iteration});
  ++steps_taken;
  const Step step{node, op_of(node), engine_, names_, meshes_, registry_};
  const std::optional<Node> expect = node.find("expect");
  expectations_.prepare(expect);
  const size_t first_instruction = engine_.lowering.code.instructions.size();

  Values values;
  if (step.op == "check") {
    step.allow_args({});
    if (!expect || std::ranges::all_of(expect->items(), [](const Node& item) { return item.members().empty(); })) {
      node.fail(R"(a check with no "expect" has nothing to check)");
    }
    if (node.find("out")) node.at("out").fail("a check has no result");
    values = step.inputs(1, SIZE_MAX);
  } else {
    values = results_of(step);
    const bool names_a_handle = step.op == "isend" || step.op == "irecv";
    const std::vector<std::string> outputs =
        node.find("out") && !names_a_handle ? read_names(node.at("out")) : std::vector<std::string>{};
    if (outputs.size() != values.size()) {
      refuse(R"({} gives {} result(s) here, but "out" names {})", step.op, values.size(), outputs.size());
    }
    for (size_t i = 0; i < values.size(); ++i) names_.bind(outputs[i], values[i]);
  }
  if (expect) expectations_.add(*expect, values, first_instruction);
}

}  // namespace

ProgramOutcome run_program(const Node& scenario, const Meshes& meshes, const Registry& registry, Backend& backend,
                           const RunSettings& settings) {
  Engine engine(meshes.root(scenario), backend, settings);
  auto program = std::make_unique<Program>(scenario, meshes, registry, engine);
  const bool is_complete = program->lower();
  ProgramOutcome outcome{.steps = program->steps_taken, .traffic = traffic_of(engine.lowering.code)};
  const std::vector<Node> origins = std::move(program->origins);
  // Now only the instructions hold the values, so each is freed after its last use.
  program.reset();
  engine.lowering.clear_tape();
  engine.checker.expected_result = nullptr;

  try {
    engine.run(is_complete);
  } catch (const StepRefusal& refusal) {
    origins[refusal.step()].fail(refusal.what());
  } catch (const Refusal& refusal) {
    scenario.find("tensors").value_or(scenario).fail(refusal.what());
  }
  outcome.failures = engine.log.take_failures();
  outcome.warnings = std::move(engine.log.warnings);
  outcome.checks = engine.log.checks;
  outcome.checks_not_run = engine.log.checks_not_run;
  return outcome;
}

}  // namespace shardsim::internal
