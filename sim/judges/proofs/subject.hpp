#pragma once

#include "core/proof/prover.hpp"
#include "sim/model/rule_problem.hpp"

namespace shardsim::internal::rules {

/// The call as the prover takes it. A kernel stands in it as the op that it is written as, if there is one.
proof::Subject subject_of(const RuleProblem& problem);

}  // namespace shardsim::internal::rules
