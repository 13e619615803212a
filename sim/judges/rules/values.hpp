#pragma once

#include <optional>
#include <vector>

#include "core/base/random.hpp"
#include "sim/judges/rules/sizes.hpp"

// The hostile values of a trial. Most are small multiples of a power of two, so that their sums are exact.
namespace shardsim::internal::rules {

/// A tensor's elements in row-major order, whatever its dtype.
using Numbers = std::vector<double>;
/// An input before it is sharded: its whole value, or for a Partial a piece for each place on the pending dimensions.
using Pieces = std::vector<Numbers>;

enum class Special : uint8_t { None, NaN, Infinity, ExtremeInteger };

/// Whether `special` can occur in `input`.
bool can_hold(const RuleInput& input, Special special);

struct DrawnInput {
  Numbers values;
  /// A power of two of about the values' size; 0 if they and their pieces are all to be zero.
  double scale = 1;
};

/// Attempts after the first are ever tamer, to find the domain of an op such as `log`.
std::vector<DrawnInput> draw_inputs(const RuleProblem& problem, const TrialOp& trial_op, const SizeCase& size_case,
                                    Special special, int attempt, Random& random);

/// Pieces that reduce to `input` as `placements` say. Empty if there are none: a norm is never negative.
Pieces split_input(const DrawnInput& input, DType dtype, const Dims& mesh, const Placements& placements,
                   Random& random);

}  // namespace shardsim::internal::rules
