#pragma once

#include <string_view>

#include "sim/scenario/inputs.hpp"
#include "sim/scenario/scenario.hpp"

namespace shardsim::internal {

/// Runs the scenarios whose names hold `filter`. Bad input goes in the report, and stops only its own scenario;
/// BackendError stops them all. The report does not depend on the number of threads.
Report run_scenarios(Inputs inputs, std::string_view filter, Backend& backend, ScenarioSettings settings);

}  // namespace shardsim::internal
