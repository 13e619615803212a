#pragma once

#include "core/exec/executor.hpp"
#include "sim/judges/values/advisor.hpp"
#include "sim/judges/values/checker.hpp"

namespace shardsim::internal {

/// Bad input that showed only when a step was given its data, such as an index out of range.
class StepRefusal : public Refusal {
 public:
  StepRefusal(int step, const std::string& cause) : Refusal(cause), step_(step) {}
  int step() const { return step_; }

 private:
  int step_;
};

/// The whole path from steps to findings: lowering, the order check, execution and the checks of values. A scenario
/// lowers all its steps and then runs them; the C++ API runs each as it comes.
class Engine {
 public:
  Engine(const Mesh& root, Backend& backend, const RunSettings& settings, bool checks = true);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// What is lowered from now on belongs to this step.
  void begin_step(StepLabel label);
  /// Checks the order of what has been lowered, and then runs all of it that can run. If it is not `complete`, ranks
  /// may be left waiting for later steps. Refuses a run that would need too much memory.
  void run(bool complete);
  /// Drops the instructions and their labels if no rank is waiting, so that a long program takes no more memory.
  void drop_finished_steps();
  /// A per-rank or placed tensor's shards, on the host of process 0. It must have been run.
  Shards shards_of(const Value& value) const;

  const RunSettings settings;
  World world;
  SlotMaps maps;
  Machine machine;
  FindingsLog log;
  Lowering lowering;
  Checker checker;
  /// The largest tensor inside any one op that has been lowered, over all ranks.
  double scratch_bytes = 0;

 private:
  void check_memory() const;
  void report_refusal();

  Advisor advisor_;
  Scheduler scheduler_;
  Executor executor_;
};

}  // namespace shardsim::internal
