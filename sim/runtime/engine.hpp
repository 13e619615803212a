#pragma once

#include <functional>
#include <map>
#include <optional>

#include "core/exec/executor.hpp"
#include "sim/model/operations.hpp"
#include "sim/runtime/memory_guard.hpp"

namespace shardsim::internal {

/// A kernel's refusal of the values that it was given, such as an index out of range.
struct RefusedStep {
  int step;
  std::string cause;
  /// Whether the program is at fault, rather than its input.
  bool is_fault;
};

/// Runs instructions on a backend, as they are added to its code. It judges nothing: the order of the calls must have
/// been checked already, and checks of values are among the instructions.
class Engine {
 public:
  Engine(int ranks, Backend& backend, const RunSettings& settings, Comparison comparison);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// What steps are lowered into.
  Code& code() { return code_; }
  World& world() { return world_; }
  const Groups* groups_of(const Group& group);
  void allow_for_scratch(double bytes) { guard_.allow_for_scratch(bytes); }
  double spare_bytes() const { return guard_.spare_bytes(); }

  /// Runs all that can run; ranks may be left waiting for later instructions. It may leave out the steps after
  /// `last_step()`. Every process is given the first refusal of any. Refuses code that needs too much memory, and
  /// then gives that code up.
  std::optional<RefusedStep> run(const std::function<int()>& last_step = {});
  /// Whether some rank or message waits, after the last run, for an instruction that has yet to come.
  bool is_waiting() const { return !scheduler_.is_finished() || code_.has_unpaired_messages(); }
  /// Forgets the instructions, whether they have run or not. None may be waiting.
  void discard_code();

  /// On the host of process 0. The register must have been run.
  Shards shards_of(const Local& local) const;
  /// Gives every process the `text` of process 0. `what` names the occasion, for errors.
  std::string from_first_process(const std::string& text, std::string_view what) const {
    return machine_.backend.share(text, what)[0];
  }
  /// The same ranks, all on the host of this process.
  Machine host_machine() { return {world_, maps_, host_}; }

 private:
  std::optional<RefusedStep> first_refusal();

  World world_;
  SlotMaps maps_;
  Machine machine_;
  HostBackend host_;
  Code code_;
  Scheduler scheduler_;
  Executor executor_;
  MemoryGuard guard_;
  std::map<std::shared_ptr<const ListedGroup>, const Groups*> listed_groups_;
};

}  // namespace shardsim::internal
