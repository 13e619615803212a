#pragma once

#include "sim/judges/rules/compare.hpp"
#include "sim/judges/rules/trial_op.hpp"

namespace shardsim::internal::rules {

/// Whether ranks must give the one-device `outputs`: they are finite, but for infinities that an argument or a mask
/// put there. One from a pole or an overflow is no test, since the pieces of a right Partial then reduce to NaN.
bool can_be_compared(const RuleProblem& problem, const TrialOp& trial_op, const Tensors& inputs,
                     const Results& outputs);

}  // namespace shardsim::internal::rules
