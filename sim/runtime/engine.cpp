#include "sim/runtime/engine.hpp"

#include <fmt/format.h>

#include <charconv>
#include <climits>

#include "core/exec/mover.hpp"

namespace shardsim::internal {

Engine::Engine(int ranks, Backend& backend, const RunSettings& settings, Comparison comparison)
    : world_(ranks),
      maps_(world_),
      machine_(world_, maps_, backend, settings.share_slots),
      host_(backend.host()),
      code_(world_),
      scheduler_(code_),
      executor_(code_, machine_),
      guard_(settings, backend.process_count(), comparison) {}

const Groups* Engine::groups_of(const Group& group) {
  if (const auto* axes = std::get_if<MeshAxes>(&group)) return world_.groups(axes->mesh, axes->dims);
  const auto& listed = std::get<std::shared_ptr<const ListedGroup>>(group);
  const Groups*& groups = listed_groups_[listed];
  if (groups == nullptr) groups = world_.listed_group(listed->name, listed->ranks);
  if (const Ranks outsiders = world_.minus(code_.ranks, groups->partition); !outsiders->empty()) {
    refuse("rank {} is not in the group {}", outsiders->low(), listed->name);
  }
  return groups;
}

std::optional<RefusedStep> Engine::run(const std::function<int()>& last_step) {
  // Scheduling comes first, so that what is too large counts as done, and the steps after it can still run.
  const std::vector<Action> actions = scheduler_.advance();
  guard_.admit(code_);

  // Only process 0 sees what the checks find, so with several processes all must go on to the end.
  const bool is_alone = machine_.backend.process_count() == 1;
  const auto step_of = [&](const Action& action) { return code_.instructions[action.turn.index].step; };
  const bool may_stop = last_step && is_alone && std::ranges::is_sorted(actions, {}, step_of);
  for (const Action& action : actions) {
    if (may_stop && step_of(action) > last_step()) break;
    try {
      executor_.run(action);
    } catch (const Refusal& refusal) {
      if (!executor_.refusal) executor_.refusal = {action.turn.index, -1, refusal.what()};
    }
    if (is_alone && executor_.refusal) break;
  }
  executor_.settle();
  return first_refusal();
}

std::optional<RefusedStep> Engine::first_refusal() {
  const std::optional<KernelRefusal> own = std::exchange(executor_.refusal, {});
  if (!own && machine_.backend.process_count() == 1) return std::nullopt;
  std::string text;
  if (own) {
    const std::string where = own->rank >= 0 ? fmt::format("on rank {}, ", own->rank) : "";
    text = fmt::format("{} {}{}", own->index, where, own->cause);
  }
  int index = INT_MAX;
  std::string cause;
  for (const std::string& other : machine_.backend.share(text, "the end of a program")) {
    int found = INT_MAX;
    const char* rest = std::from_chars(other.data(), other.data() + other.size(), found).ptr;
    if (found >= index) continue;
    index = found;
    cause = rest + 1;
  }
  if (index == INT_MAX) return std::nullopt;
  const Instruction& instruction = code_.instructions[index];
  const auto* work = instruction.as<Compute>();
  return RefusedStep{instruction.step, std::move(cause),
                     work != nullptr && work->kernel && work->kernel->refusal_is_fault};
}

void Engine::discard_code() {
  code_.instructions.clear();
  scheduler_.restart();
}

Shards Engine::shards_of(const Local& local) const { return fetch(machine_, local->data); }

}  // namespace shardsim::internal
