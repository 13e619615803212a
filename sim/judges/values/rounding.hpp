#pragma once

#include <array>
#include <functional>

#include "sim/judges/values/difference.hpp"

// How far rounding alone can take a sharded result from one device's. A worst-case bound would pass a product with a
// whole rank's terms left out, so there are two parts instead: the result's own rounding, and, only where that is not
// enough, the *noise*: how much one device's result moves when its operands move by a rounding error.
namespace shardsim::internal {

/// For a result of `dtype` that adds up `terms` terms, in pieces whose absolute values total `spread`.
Tolerance rounding_tolerance(DType dtype, int64_t terms, const Tensor& spread);

/// `x`, with each float moved by about `steps` units in the last place of its size plus `spread`. The directions
/// depend on the seed alone.
Tensor nudged(const Tensor& x, const Tensor& spread, double steps, uint64_t seed);

/// Runs a computation with its operands nudged by `steps`.
using NudgedRun = std::function<Tensors(double steps, uint64_t seed)>;

/// For each result of `run`, what to allow for its noise. Two nudges the same way are compared with each other, not
/// with no nudge, so a jump just at the operands (a tie, `floor` of an integer) is not mistaken for noise.
Tensors measure_noise(const NudgedRun& run, int64_t terms, bool nudges_halves, uint64_t samples);

/// More samples never allow less, so a result that passes on the first count would pass on the last.
inline constexpr std::array<uint64_t, 2> noise_samples{1, 8};

}  // namespace shardsim::internal
