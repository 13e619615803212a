#pragma once

#include <functional>

#include "core/lower/value.hpp"
#include "sim/judges/values/difference.hpp"

// How far rounding alone can take a sharded result from one device's, where both start from the same operands.
namespace shardsim::internal {

/// The result's own rounding, which is quick to check and most often enough. The result is of `dtype`, and adds up
/// `terms` terms, in pieces whose absolute values total `spread`.
Tolerance rounding_tolerance(DType dtype, int64_t terms, const Tensor& spread);

/// Puts an operand on the device, as one that has been rounded once at the size of `rounded_at`, if that is defined.
using Lift = std::function<Tensor(const Tensor& operand, const Tensor& rounded_at)>;
/// What one device computes. It must lift each operand, in the same order every time.
using Computation = std::function<Tensors(const Lift& lift, Device* device)>;

/// For each element of each result, what the terms that made it allow. A result that is exact has none. Gives nothing
/// if that would take more than `budget` bytes. `terms` serves only for a user's kernel, whose own cannot be seen.
std::optional<Tensors> rounding_errors(const Computation& computation, int64_t terms, Device* host, double budget);

}  // namespace shardsim::internal
