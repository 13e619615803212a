#pragma once

#include <string>
#include <vector>

#include "sim/judges/rules/sizes.hpp"

namespace shardsim::internal::rules {

/// What it takes to see each comparison, clamp, rounding and cut inside an op on both its sides.
struct Coverage {
  /// Sizes with leads, for every rule to be tried at.
  SizeCases steered;
  /// For each side that some input may reach but no trial does: where it is, and how near the search came.
  std::vector<std::string> gaps;
};

/// Searches from the `planned` sizes. It depends on no seed, and on no rule.
Coverage cover_edges(const RuleProblem& problem, const TrialOp& trial_op, const SizeCases& planned);

}  // namespace shardsim::internal::rules
