#pragma once

#include "sim/model/rule_problem.hpp"

namespace shardsim::internal::rules {

/// A call like `real`, whose sizes and mesh are fixed, that may be small enough for trials of `rule`. Equal sizes stay
/// equal, and larger ones larger, also beside the op's arguments. Shards stay even, uneven or empty as they were.
RuleProblem small_call(const RuleProblem& real, const Rule& rule);

}  // namespace shardsim::internal::rules
