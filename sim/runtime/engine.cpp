#include "sim/runtime/engine.hpp"

#include <fmt/format.h>

#include <charconv>

#include "core/base/text.hpp"
#include "core/exec/mover.hpp"
#include "sim/runtime/footprint.hpp"

namespace shardsim::internal {

Engine::Engine(const Mesh& root, Backend& backend, const RunSettings& settings, bool checks)
    : settings(settings),
      world(root.world_size()),
      maps(world),
      machine(world, maps, backend, settings.share_slots),
      lowering(world, !checks                ? nullptr
                      : settings.shapes_only ? static_cast<Observer*>(&advisor_)
                                             : &checker),
      checker(lowering.code, machine, root, settings, log),
      advisor_(checker, lowering.propagation, log),
      scheduler_(lowering.code),
      executor_(lowering.code, machine) {}

void Engine::begin_step(StepLabel label) {
  lowering.code.step = static_cast<int>(log.steps.size());
  log.steps.push_back(std::move(label));
}

void Engine::check_memory() const {
  // A checked value is also held whole, and once more while one device computes it.
  const double shards = simulated_peak_bytes(lowering.code, settings.max_memory / 3);
  const int processes = machine.backend.process_count();
  const double for_values = shards / processes + (settings.reference ? 2 * shards : 0);
  // Inside an op, a tensor is computed from another of its size.
  const double needed = std::max(for_values, 2 * scratch_bytes / (settings.reference ? 1 : processes));
  if (needed <= settings.max_memory) return;
  refuse("this program needs about {} of memory, and the limit is {}; use --shapes-only, or raise --max-memory",
         describe_bytes(needed), describe_bytes(settings.max_memory));
}

void Engine::run(bool complete) {
  const Code& code = lowering.code;
  const auto communicates = [](const Instruction& one) {
    return one.collective() != nullptr || one.as<Post>() != nullptr;
  };
  if (std::ranges::any_of(code.instructions, communicates)) {
    OrderFindings order = check_order(code, log.steps, complete);
    for (Warning& warning : order.warnings) log.warn(std::move(warning));
    if (order.failure) return log.fail_first(std::move(*order.failure));
  }
  if (settings.shapes_only) return;
  try {
    check_memory();
  } catch (const Refusal&) {
    // What is too large is given up, so that the steps after it can still run.
    scheduler_.advance();
    throw;
  }

  // Only process 0 sees what the checks find, so with several processes all must go on to the end.
  const bool is_alone = machine.backend.process_count() == 1;
  const std::vector<Action> actions = scheduler_.advance();
  const auto step_of = [&](const Action& action) { return code.instructions[action.turn.index].step; };
  const bool is_in_order = std::ranges::is_sorted(actions, {}, step_of);
  for (const Action& action : actions) {
    if (is_alone && is_in_order && step_of(action) > log.first_fatal_step()) break;
    try {
      executor_.run(action);
    } catch (const Refusal& refusal) {
      if (!executor_.refusal) executor_.refusal = {action.turn.index, -1, refusal.what()};
    }
    if (is_alone && executor_.refusal) break;
  }
  report_refusal();
}

void Engine::report_refusal() {
  if (!executor_.refusal && machine.backend.process_count() == 1) return;
  const std::optional<KernelRefusal> own = std::exchange(executor_.refusal, {});
  std::string text;
  if (own)
    text = fmt::format("{} {}{}", own->index, own->rank >= 0 ? fmt::format("on rank {}, ", own->rank) : "", own->cause);
  int index = INT_MAX;
  std::string cause;
  for (const std::string& other : machine.backend.share(text, "the end of a program")) {
    int found = INT_MAX;
    const char* rest = std::from_chars(other.data(), other.data() + other.size(), found).ptr;
    if (found >= index) continue;
    index = found;
    cause = rest + 1;
  }
  if (index == INT_MAX) return;

  const Instruction& instruction = lowering.code.instructions[index];
  const auto* work = instruction.as<Compute>();
  const bool is_fault = work != nullptr && work->kernel->refusal_is_fault;
  const bool follows_failure = log.first_fatal_step() < instruction.step;
  if (machine.backend.share(follows_failure ? "yes" : "", "the end of a program")[0] == "yes") return;
  if (!is_fault) throw StepRefusal(instruction.step, cause);
  log.fail(FindingsLog::start_of(instruction.step), "value_mismatch", "the call is refused: " + cause, true);
}

void Engine::drop_finished_steps() {
  if (!scheduler_.is_finished() || lowering.code.has_unpaired_messages()) return;
  lowering.code.instructions.clear();
  scheduler_.restart();
  log.steps.clear();
}

Shards Engine::shards_of(const Value& value) const { return fetch(machine, value->local->data); }

}  // namespace shardsim::internal
