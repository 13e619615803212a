#pragma once

#include <string_view>

#include "sim/input/inputs.hpp"
#include "sim/run/run_scenario.hpp"

namespace shardsim::internal {

/// Told how many parts of a run are done, and of how many, by one thread at a time. A part is a scenario or an entry
/// of its rules.
using ProgressListener = std::function<void(int64_t done, int64_t total)>;

/// Runs the scenarios whose names hold `filter`. Bad input goes in the report, and stops only its own scenario;
/// BackendError stops them all. The report does not depend on the number of threads.
Report run_scenarios(Inputs inputs, std::string_view filter, Backend& backend, ScenarioSettings settings,
                     const ProgressListener& listener = {});

}  // namespace shardsim::internal
