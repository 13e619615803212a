#pragma once

#include <string>
#include <vector>

#include "sim/judges/training/holdings.hpp"

namespace shardsim::internal::training {

/// One target's gradient in one step.
struct Gradient {
  int target;
  Pieces pieces;
  Numbers wanted;
  /// The norms of `wanted`, of the error, and of what rounding explains.
  double size = 0;
  double error = 0;
  double allowed = 0;
  /// Whether it is nothing but rounding on both sides, as that of a key's bias is.
  bool is_noise = false;

  bool departs() const { return error > allowed && !is_noise; }
};

/// "2 times too large", and a line on its usual cause, which may be one of `rank`'s `groups`.
std::string describe_factor(double factor, const std::vector<std::vector<int>>& groups, int rank);

/// Names the first gradient that departs, and its likely cause. `gradients` are in the backward's order, and `groups`
/// are the process groups that the ranks used.
Failure explain_gradients(const std::vector<Gradient>& gradients, const ReferenceModel& model,
                          const SourceLine& backward, const std::vector<std::vector<int>>& groups);

}  // namespace shardsim::internal::training
