#pragma once

#include "sim/model/results.hpp"
#include "sim/model/scenario.hpp"

namespace shardsim::internal {

/// Sets aside the failures that were expected, and adds one for each expectation that is not met.
void judge_outcome(const ExpectedOutcome& expected, bool is_strict, ScenarioResult& result);

}  // namespace shardsim::internal
