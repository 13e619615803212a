#pragma once

#include <span>

#include "sim/judges/rules/decision.hpp"
#include "sim/judges/rules/element_layout.hpp"

namespace shardsim::internal::rules {

/// A rule to be tried under some conditions, and where to record what is found.
struct SweptRule {
  const Rule* rule;
  Conditions conditions;
  Decision* decision;
};

/// Tries rules that have the same number of outputs at every size, until each is refuted or has enough trials. The
/// rules share each trial's values, but none affects what another is tried on.
void sweep(const RuleProblem& problem, const TrialOp& trial_op, const SizeCases& size_cases,
           std::span<const SweptRule> rules, uint64_t seed, Special special);

}  // namespace shardsim::internal::rules
