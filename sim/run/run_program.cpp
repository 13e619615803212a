#include "sim/run/run_program.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/iterations.hpp"
#include "sim/input/tensors.hpp"
#include "sim/judges/order/timeline.hpp"
#include "sim/judges/values/expectations.hpp"
#include "sim/run/rank_memory.hpp"
#include "sim/run/tensor_album.hpp"
#include "sim/run/traffic.hpp"
#include "sim/runtime/step.hpp"
#include "sim/runtime/when.hpp"

namespace shardsim::internal {
namespace {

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

/// Neighbours that differ only in the ranks that take them are one step, whose result can then be checked whole.
void merge_twins(const std::vector<Occurrence>& steps, std::vector<When>& whens, World& world) {
  const auto meaning = [](const Occurrence& step) {
    std::map<std::string, std::string> members;
    for (const auto& [key, node] : step.node.members()) {
      if (key != "when" && key != "description") members[key] = with_index(node.dump(), step.index);
    }
    return members;
  };
  for (size_t i = 1; i < steps.size(); ++i) {
    When& earlier = whens[i - 1];
    if (!world.overlap(earlier.ranks, whens[i].ranks)->empty() || earlier.iterations != whens[i].iterations ||
        meaning(steps[i - 1]) != meaning(steps[i])) {
      continue;
    }
    whens[i].ranks = world.unite(std::exchange(earlier.ranks, world.nobody()), whens[i].ranks);
  }
}

int64_t count_all_to_alls(const std::vector<Occurrence>& steps, const std::vector<When>& whens, int iterations,
                          int rank) {
  int64_t count = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (op_of(steps[i].node) != "all_to_all" || !whens[i].ranks->has(rank)) continue;
    count += whens[i].iterations.empty() ? iterations : std::ssize(whens[i].iterations);
  }
  return count;
}

/// A skipped check is no pass, unless the scenario says that it expects one.
void refuse_unchecked(const Node& scenario, const ProgramOutcome& outcome) {
  const auto skipped = std::ranges::find(outcome.warnings, "not_checked", &Warning::kind);
  const std::optional<Node> expected = scenario.find("expect_warnings");
  if (skipped == outcome.warnings.end() || !outcome.failures.empty() ||
      (expected && std::ranges::count(read_names(*expected), skipped->kind) > 0)) {
    return;
  }
  scenario.at("steps").fail(skipped->message +
                            R"(; make it one step for the whole mesh, or put "not_checked" in "expect_warnings")");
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
  std::vector<RankMemory> memory(const Links& links) const;

  /// The place in the file of each of the engine's steps.
  std::vector<Node> origins;
  int64_t steps_taken = 0;
  TensorAlbum album;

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
  void bind(const std::string& name, const Value& value, bool is_declared = false) {
    names_.bind(name, value);
    if (engine_.settings.pictures && value->is_placed()) {
      album.add(names_.resolved(name), value->spec(), origins.back().line(), is_declared);
    }
  }

  const Node& scenario_;
  const Meshes& meshes_;
  const Registry& registry_;
  Engine& engine_;
  Names names_;
  Expectations expectations_;
  /// This iteration's tensors that require a gradient.
  Values leaves_;
  std::vector<Occurrence> tensors_;
};

void Program::load_tensors() {
  if (!scenario_.find("tensors")) return;
  tensors_ = unrolled_tensors(scenario_.at("tensors"));
  for (const auto& [entry, index, name] : tensors_) {
    begin(entry, {name, {entry.file(), entry.line()}});
    const Value value = load_tensor(engine_, meshes_, name, entry);
    bind(name, value, true);
    if (value->requires_grad) leaves_.push_back(value);
  }
}

void Program::renew_leaves(int iteration) {
  engine_.lowering.clear_tape();
  names_.set_index(std::nullopt);
  names_.detach_all();
  for (Value& leaf : leaves_) {
    const std::string name = leaf->name;
    const Node entry = std::ranges::find(tensors_, name, &Occurrence::name)->node;
    begin(entry, {name, {entry.file(), entry.line()}, iteration});
    leaf = entry.blame([&] { return engine_.lowering.leaf(names_.read(name), true); });
    names_.bind(name, leaf);
  }
}

bool Program::lower() {
  const std::vector<Occurrence> steps = unrolled_steps(scenario_.at("steps"));
  const int iterations = read_iterations(scenario_, steps, registry_);
  std::vector<When> whens;
  size_t recorded_steps = 0;
  for (const Occurrence& occurrence : steps) {
    const Node& step = occurrence.node;
    step.allow_keys({"op", "in", "out", "args", "rule", "expect", "when", "source", "description"});
    whens.emplace_back(step, meshes_, engine_.world, iterations);
    if (op_of(step) == "backward") recorded_steps = whens.size();
  }
  merge_twins(steps, whens, engine_.world);

  Lowering& lowering = engine_.lowering;
  try {
    load_tensors();
    for (int iteration = 0; iteration < iterations; ++iteration) {
      if (iteration > 0) renew_leaves(iteration);
      for (size_t i = 0; i < steps.size(); ++i) {
        if (!whens[i].includes(iteration) || whens[i].ranks->empty()) continue;
        lowering.records = i < recorded_steps;
        lowering.messages_carry_gradients = lowering.records && !leaves_.empty();
        const OnRanks takers(lowering.code, whens[i].ranks);
        names_.set_index(steps[i].index);
        steps[i].node.blame([&] { lower_step(steps[i].node, iteration); });
      }
    }
  } catch (const Fault& fault) {
    const auto* incomplete = dynamic_cast<const IncompleteGroup*>(&fault);
    const auto calls_on = [&](int rank) { return count_all_to_alls(steps, whens, iterations, rank); };
    // The ranks may well meet, by different steps, so this is no deadlock that can be vouched for.
    if (incomplete != nullptr && calls_on(incomplete->present) == calls_on(incomplete->absent)) {
      origins.back().fail(
          "an all_to_all with split sizes must be one step for its whole group; give its operands the same names on "
          "every rank");
    }
    engine_.log.fail(engine_.log.next_place(), fault.kind(), fault.what(), true);
    return false;
  }
  return true;
}

std::vector<RankMemory> Program::memory(const Links& links) const {
  // The tensors' latest values and their gradients are kept for the next training step.
  Locals kept;
  for (const Occurrence& tensor : tensors_) {
    for (const std::string& name : {tensor.name, tensor.name + ".grad"}) {
      for (const Local& local : names_.registers_of(name)) kept.push_back(local);
    }
  }
  return memory_by_rank(engine_.lowering.code, kept, locals_of(leaves_), links);
}

void Program::backward(const Step& step) {
  step.allow_args({});
  // The earlier stages of a pipeline have no loss, and start from the gradients that they are sent.
  Code& code = engine_.lowering.code;
  Ranks holders = code.world.nobody();
  for (const Local& local : names_.registers_of(names_.resolved(subject_of(step.node)))) {
    holders = code.world.unite(holders, code.world.overlap(local->ranks, code.ranks));
  }
  const Value loss = [&] {
    const OnRanks seeded(code, holders->empty() ? code.ranks : holders);
    return step.input();
  }();
  const Values gradients = engine_.lowering.backward(loss, leaves_);
  for (const Value& gradient : gradients) bind(std::string(gradient->name), gradient);
}

Values Program::results_of(const Step& step) {
  if (step.op == "backward") {
    backward(step);
    return {};
  }
  const StepKind* kind = find_step(step.op);
  return kind != nullptr ? (*kind)(step) : lower_op_step(step);
}

void Program::lower_step(const Node& node, int iteration) {
  begin(node, {names_.resolved(subject_of(node)), source_of(node), iteration});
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
    for (size_t i = 0; i < values.size(); ++i) bind(outputs[i], values[i]);
  }
  if (expect) expectations_.add(*expect, values, first_instruction);
}

}  // namespace

ProgramOutcome run_program(const Node& scenario, const Meshes& meshes, const Registry& registry, Backend& backend,
                           const RunSettings& settings) {
  Engine engine(meshes.root(scenario), backend, settings);
  const Links links = read_links(scenario, meshes);
  auto program = std::make_unique<Program>(scenario, meshes, registry, engine);
  const bool is_complete = program->lower();
  ProgramOutcome outcome{.steps = program->steps_taken, .traffic = traffic_of(engine.lowering.code, links)};
  if (settings.shapes_only || settings.pictures) outcome.memory = program->memory(links);
  if (settings.pictures) {
    outcome.tensors = std::move(program->album.pictures);
    outcome.timeline = draw_timeline(engine.lowering.code, engine.log.steps, is_complete);
  }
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
  refuse_unchecked(scenario, outcome);
  return outcome;
}

}  // namespace shardsim::internal
