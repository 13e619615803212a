#include "sim/judges/values/rounding.hpp"

#include <cmath>

#include "core/base/random.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/values/tracking/tracker.hpp"

namespace shardsim::internal {
namespace {

/// `x`, with each float moved either way by one to one and a half times `steps` units in its last place.
Tensor nudged(const Tensor& x, double steps, Random& random) {
  if (!is_floating(x.dtype())) return x;
  const Tensor factors = Tensor::empty(x.shape(), DType::Float64, serial_host(), x.batch());
  for (double& factor : std::span(factors.data<double>(), x.numel() * x.batch())) {
    const double draw = random.uniform() - 0.5;
    factor = 1 + steps * epsilon(x.dtype()) * (draw + std::copysign(1.0, draw));
  }
  return cast(cast(x, DType::Float64) * factors, x.dtype());
}

/// Raises `errors` to a multiple of how far the results move when the operands are nudged. Two nudges the same way are
/// compared with each other, so that a jump just at the operands, such as a tie, is not taken for rounding.
void add_sensitivity(const Computation& computation, int64_t terms, Device* host, Tensors& errors) {
  constexpr uint64_t samples = 8;
  for (uint64_t sample = 0; sample < samples; ++sample) {
    const auto run = [&](double steps) {
      Random random(sample);
      return computation([&](const Tensor& operand, const Tensor&) { return nudged(operand, steps, random); }, host);
    };
    const Tensors near = run(1);
    const Tensors far = run(4);
    for (size_t i = 0; i < errors.size(); ++i) {
      if (!is_floating(near[i].dtype())) continue;
      // A half type rounds only where a result is stored. Elsewhere every addition does.
      const double margin = is_half(near[i].dtype()) ? 1 : 3 * std::sqrt(static_cast<double>(terms));
      const Tensor moved = contiguous(abs(cast(far[i], DType::Float64) - cast(near[i], DType::Float64)) * margin);
      for (double& gap : std::span(moved.data<double>(), moved.numel())) gap = std::isfinite(gap) ? gap : 0;
      errors[i] = errors[i].defined() ? combine(Fold::Max, errors[i], moved) : moved;
    }
  }
}

}  // namespace

Tolerance rounding_tolerance(DType dtype, int64_t terms, const Tensor& spread) {
  // Sums accumulate in the compute type, and their errors add up like a random walk.
  const double relative = 2 * epsilon(dtype) + 4 * epsilon(compute_type(dtype)) * std::sqrt(static_cast<double>(terms));
  const double underflow =
      has_narrow_range(dtype) ? 4 * epsilon(dtype) * smallest_normal(dtype) : smallest_normal(dtype);
  return {relative, underflow * std::sqrt(static_cast<double>(terms)), spread};
}

std::optional<Tensors> rounding_errors(const Computation& computation, int64_t terms, Device* host, double budget) {
  Tracker tracker(host, Tracker::Rounding::OfDeclaredTypes, budget);
  Tensors errors;
  try {
    const auto lift = [&](const Tensor& operand, const Tensor& rounded_at) {
      return tracker.adopt(operand, rounded_at);
    };
    for (const Tensor& result : computation(lift, &tracker)) errors.push_back(tracker.read(result).errors);
  } catch (const OverBudget&) {
    return std::nullopt;
  }
  if (tracker.has_lost_track()) add_sensitivity(computation, terms, host, errors);
  return errors;
}

}  // namespace shardsim::internal
