#pragma once

#include "core/exec/backend.hpp"
#include "sim/model/results.hpp"
#include "sim/model/settings.hpp"

namespace shardsim::internal {

/// Gives a result with no name, and nothing of rules or redistributions. Bad input throws InputError.
ScenarioResult run_program(const Program& program, Backend& backend, const RunSettings& settings);

}  // namespace shardsim::internal
