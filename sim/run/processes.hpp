#pragma once

#include "sim/input/inputs.hpp"
#include "sim/run/run_scenario.hpp"

// What a run must do, beyond its collectives, when it is several processes.
namespace shardsim::internal {

/// Throws BackendError, in every process, unless all have the same scenarios and settings. Gives the settings with the
/// least of their memory limits, so that all refuse the same inputs.
ScenarioSettings agree_on_inputs(const Inputs& inputs, Backend& backend, ScenarioSettings settings);

/// Deals the rule entries of all scenarios to the processes, and gives process 0 the outcomes, by scenario. An entry
/// that is bad input has none.
std::vector<DecidedRules> decide_rules_apart(const Inputs& inputs, Backend& backend, const ScenarioSettings& settings);

}  // namespace shardsim::internal
