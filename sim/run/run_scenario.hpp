#pragma once

#include <functional>
#include <map>

#include "core/exec/backend.hpp"
#include "sim/judges/rules/rule_check.hpp"
#include "sim/model/scenario.hpp"
#include "sim/model/settings.hpp"

namespace shardsim::internal {

struct ScenarioSettings {
  /// Its seed is mixed with each scenario's own, and serves for the rules too.
  RunSettings run;
  bool all_counterexamples = false;
  bool special_values = false;
  /// Makes every weak check a failure, as if each scenario said so.
  bool strict = false;
  /// For a caller that wants only the program's pictures, and no verdict.
  bool program_only = false;
  /// Called from any thread.
  std::function<void()> after_rule_entry;
};

/// By entry.
using DecidedRules = std::map<size_t, RuleOutcome>;

/// Only process 0 gets the whole result. It checks the rule entries that are not `decided` already. Bad input throws
/// InputError.
ScenarioResult run_scenario(const Scenario& scenario, Backend& backend, const ScenarioSettings& settings,
                            const DecidedRules& decided = {});

/// For checking the scenario's rule entries in this process, with no other involved.
RuleSettings rule_settings(const Scenario& scenario, Backend& backend, const ScenarioSettings& settings);

/// Whether independent work may use `backend` from several threads. Others need the same calls in the same order.
inline bool allows_parallel_work(const Backend& backend) { return backend.name() == "sim"; }

}  // namespace shardsim::internal
