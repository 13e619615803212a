#pragma once

#include "sim/judges/values/flow.hpp"
#include "sim/judges/values/twin_check.hpp"
#include "sim/model/results.hpp"
#include "sim/run/checked_run.hpp"
#include "sim/runtime/assignments.hpp"

namespace shardsim::internal {

/// One run of a whole program, with its checks.
class ProgramRun {
 public:
  /// With `may_merge`, ranks that take the same steps of their own take them together.
  ProgramRun(const Program& program, Backend& backend, const RunSettings& settings, bool may_merge, Hearing hearing);

  bool is_merged() const { return is_merged_; }
  /// Bad input throws InputError.
  void run(const Flow& flow, Twin& twin);
  bool lacked_memory() { return checked_.log().lacked_memory; }
  Comparer& comparer() { return checked_.checker().comparer(); }

  /// Of a run as declared. `unsettled` says why a doubt that `settlement` has no ruling on got none.
  ScenarioResult take_result(const Settlement& settlement, std::string_view unsettled);
  /// Of a run on a Tracker, as far as it got.
  Rulings take_rulings();

 private:
  const Program& program_;
  RunSettings settings_;
  CheckedRun checked_;
  std::vector<Assignment> assignments_;
  bool is_merged_ = false;
  ScenarioResult result_;
};

}  // namespace shardsim::internal
