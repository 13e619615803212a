#pragma once

#include <string>

#include "sim/judges/rules/counterexample.hpp"

namespace shardsim::internal::rules {

/// The inputs, each rank's call, and what is wrong with the results, on several lines.
std::string explain(const Counterexample& example);

}  // namespace shardsim::internal::rules
