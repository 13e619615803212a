#pragma once

#include <string>

#include "sim/judges/rules/counterexample.hpp"

namespace shardsim::internal::rules {

/// A scenario, as JSON text, that forces the rule on the example's values and so fails. Like a trial, it computes in
/// float64.
std::string replay_scenario(const RuleProblem& problem, const Counterexample& example);

}  // namespace shardsim::internal::rules
