#pragma once

#include "sim/judges/values/advisor.hpp"
#include "sim/judges/values/checker.hpp"
#include "sim/runtime/step_lowering.hpp"

namespace shardsim::internal {

/// Bad input that showed only when a step was given its data, such as an index out of range.
class StepRefusal : public Refusal {
 public:
  StepRefusal(int step, const std::string& cause) : Refusal(cause), step_(step) {}
  int step() const { return step_; }

 private:
  int step_;
};

/// An engine with its judges: the order of the calls is checked before they run, and their values as they do. A
/// program has all its steps lowered and then run; the C++ API runs each as it comes.
class CheckedRun final : private StepLowering::Supervisor {
 public:
  /// Without `checks_values`, only the order is checked.
  CheckedRun(int ranks, const std::optional<Mesh>& root, Backend& backend, const RunSettings& settings,
             bool checks_values = true, Hearing hearing = {});

  void set_transport(std::optional<Transport> transport) { transport_ = transport; }
  /// What is lowered from now on belongs to this step.
  void begin_step(StepLabel label);
  Value load(const TensorDeclaration& tensor, uint64_t seed);
  /// Checks the order of what has been lowered, and then runs all of it that can run. If it is not `complete`, ranks
  /// may be left waiting for later steps. Refuses a run that would need too much memory.
  void run(bool complete);
  /// Drops the instructions and their labels if no rank is waiting, so that a long program takes no more memory.
  void drop_finished_steps();

  Engine& engine() { return engine_; }
  Lowering& lowering() { return lowering_; }
  StepLowering& steps() { return steps_; }
  Checker& checker() { return checker_; }
  FindingsLog& log() { return log_; }

 private:
  bool catch_up() override;
  void warn(Warning warning) override { log_.warn(std::move(warning)); }
  void warn_of_weak_check(std::string_view reason) override { log_.warn_of_weak_check(log_.next_place(), reason); }

  bool has_data_;
  std::optional<Transport> transport_;
  Engine engine_;
  FindingsLog log_;
  Checker checker_;
  Advisor advisor_;
  Lowering lowering_;
  StepLowering steps_;
};

}  // namespace shardsim::internal
