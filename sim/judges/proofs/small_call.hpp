#pragma once

#include "sim/model/rule_problem.hpp"

namespace shardsim::internal::rules {

struct SmallCall {
  RuleProblem problem;
  /// Whether its shards reach past each of the op's arguments that the real ones do.
  bool passes_arguments = true;
};

/// Distinct calls that can stand for `real`, whose sizes and mesh are fixed, in trials of `rule`. That is `real` alone
/// if it is small. In the others, equal sizes stay equal, a size that an argument names stays as it is, and shards stay
/// even, uneven or empty as they were. The op may refuse some, and some may still be too large.
std::vector<SmallCall> small_calls(const RuleProblem& real, const Rule& rule);

/// "[2, 3], [3] on a mesh of [3]".
std::string describe_sizes(const RuleProblem& call);

}  // namespace shardsim::internal::rules
