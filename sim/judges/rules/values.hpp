#pragma once

#include <optional>
#include <vector>

#include "core/base/random.hpp"
#include "sim/judges/rules/sizes.hpp"

// The hostile values of a trial. Most are multiples of one power of two, so that their sums are exact.
namespace shardsim::internal::rules {

/// A tensor's elements in row-major order, whatever its dtype.
using Numbers = std::vector<double>;

enum class Special : uint8_t { None, NaN, Infinity, ExtremeInteger };

/// Whether `special` can occur in `input`.
bool can_hold(const RuleInput& input, Special special);

struct DrawnInput {
  Numbers values;
  /// A power of two of about the values' size; 0 if they and their pieces are all to be zero.
  double scale = 1;
  /// If not empty, a piece of a Partial takes these values wherever it can.
  Numbers landmarks;
};

/// Which trial at a size is meant.
struct Draw {
  uint64_t seed = 0;
  /// Read only at a size with leads.
  int turn = 0;
};

/// The power of two at or below the size of `value`; 1 for zero.
double power_near(double value);
/// The size of a dtype's special values. Tensors saturate it to their largest integer.
double extreme_of(DType dtype);
/// A bound well inside an integer dtype's range, so that sums of a few do not wrap.
double tame_integer(DType dtype);

/// Attempts after the first are ever tamer, to find the domain of an op such as `log`.
std::vector<DrawnInput> draw_inputs(const RuleProblem& problem, const TrialOp& trial_op, const SizeCase& size_case,
                                    Special special, int attempt, Random& random);

}  // namespace shardsim::internal::rules
