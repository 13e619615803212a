#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "sim/judges/moves/run_moves.hpp"
#include "sim/judges/rules/rule_check.hpp"
#include "sim/model/findings.hpp"
#include "sim/run/run_program.hpp"

namespace shardsim::internal {

struct ScenarioResult {
  bool passed() const { return failures.empty(); }

  std::string name;
  SourceLine source;
  /// Of meshes, rules, redistributions and then the program.
  std::vector<Failure> failures;
  /// What failed in a scenario whose first failure is the one that "expect_failure" names.
  std::vector<Failure> expected_failures;
  std::vector<Warning> warnings;
  bool checked_groups = false;
  std::vector<RuleVerdict> rules;
  std::vector<MoveResult> moves;
  int64_t steps = 0;
  /// Comparisons of values in the program and the redistributions: those made, and those that the settings left out.
  int64_t checks = 0;
  int64_t checks_not_run = 0;
  std::vector<Traffic> traffic;
  std::vector<RankMemory> memory;
  std::vector<TensorPicture> tensors;
  Timeline timeline;
};

struct Report {
  bool passed() const { return errors.empty() && std::ranges::all_of(scenarios, &ScenarioResult::passed); }

  std::string backend;
  uint64_t seed = 0;
  /// In the input's order.
  std::vector<ScenarioResult> scenarios;
  /// One for each file or scenario that is bad input, and so has no result.
  std::vector<std::string> errors;
};

}  // namespace shardsim::internal
