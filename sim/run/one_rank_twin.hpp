#pragma once

#include "sim/judges/values/twin_check.hpp"
#include "sim/model/settings.hpp"

namespace shardsim::internal {

/// Fills in each step that `twin` lists. A step that has no meaning on one rank stops only those that depend on it.
void run_twin(const Program& program, const RunSettings& settings, Tracker& tracker, Twin& twin);

}  // namespace shardsim::internal
