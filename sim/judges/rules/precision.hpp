#pragma once

#include "sim/judges/rules/sizes.hpp"

// Where an op's result says more about rounding than about sharding.
namespace shardsim::internal::rules {

/// For each output of a composition, how far the order in which its sums are taken can move it; infinite for integers
/// that change. That is far where a sum lands within rounding of a threshold, and a rank that adds in another order
/// may then rightly fall on the other side.
std::vector<double> sway_of_sums(const TrialOp& trial_op, const Tensors& inputs);

/// Whether a kernel is clear of such thresholds. Its sums are out of reach, so its inputs are moved in their place.
bool is_steady(const TrialOp& trial_op, const Tensors& inputs);

/// Whether a kernel rounds to float32 or less on the way, going by its dtypes and by the roughness of its results.
bool rounds_inside(const RuleProblem& problem, const TrialOp& trial_op, const SizeCases& size_cases);

}  // namespace shardsim::internal::rules
