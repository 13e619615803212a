#pragma once

#include "sim/judges/rules/value_line.hpp"

// The trials that start from what the search for edges found.
namespace shardsim::internal::rules {

struct Leads {
  std::vector<Lead> points;
};

/// A size with more elements than this gets only the trials that smaller ones cannot make.
inline constexpr int64_t most_cheap_elements = 1 << 13;

/// How many trials a size that has leads needs, so that each lead is varied in each way.
int turns_at(const SizeCase& size_case);

/// Values for trial number `turn` of those.
std::vector<DrawnInput> draw_near_lead(const RuleProblem& problem, const SizeCase& size_case, int turn, Random& random);

}  // namespace shardsim::internal::rules
