#include "sim/check/rounding.hpp"

#include <cmath>

#include "core/base/random.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

Tensor as_doubles(const Tensor& x) { return contiguous(cast(x, DType::Float64)); }

}  // namespace

Tolerance rounding_tolerance(DType dtype, int64_t terms, const Tensor& spread) {
  // Sums accumulate in the compute type, and their errors add up like a random walk.
  const double relative = 2 * epsilon(dtype) + 4 * epsilon(compute_type(dtype)) * std::sqrt(static_cast<double>(terms));
  const double underflow =
      dtype == DType::Float16 ? 4 * epsilon(dtype) * smallest_normal(dtype) : smallest_normal(dtype);
  return {relative, underflow * std::sqrt(static_cast<double>(terms)), spread};
}

Tensor nudged(const Tensor& x, const Tensor& spread, double steps, uint64_t seed) {
  if (!is_floating(x.dtype())) return x;
  const Tensor values = as_doubles(x);
  const Tensor extra = spread.defined() ? as_doubles(spread) : spread;
  const Tensor result = Tensor::empty(x.shape(), DType::Float64, serial_host(), x.batch());
  Random random(seed);
  const double reach = steps * epsilon(x.dtype());
  for (int64_t i = 0, count = x.numel() * x.batch(); i < count; ++i) {
    const double value = values.data<double>()[i];
    const double size = std::abs(value) + (extra.defined() ? extra.data<double>()[i] : 0);
    const double draw = random.uniform() - 0.5;
    const double direction = draw + std::copysign(1.0, draw);
    result.data<double>()[i] = std::isfinite(size) ? value + reach * size * direction : value;
  }
  return cast(result, x.dtype());
}

Tensors measure_noise(const NudgedRun& run, int64_t terms, bool nudges_halves, uint64_t samples) {
  Tensors noise;
  for (uint64_t sample = 0; sample < samples; ++sample) {
    const Tensors near = run(1, sample);
    const Tensors far = run(4, sample);
    for (size_t i = 0; i < near.size(); ++i) {
      if (sample == 0) noise.push_back(contiguous(full(near[i].shape(), 0.0, DType::Float64, serial_host())));
      const Tensor moved = as_doubles(abs(as_doubles(far[i]) - as_doubles(near[i])));
      for (int64_t k = 0, count = moved.numel(); k < count; ++k) {
        const double per_step = moved.data<double>()[k] / 3;
        if (std::isfinite(per_step)) noise[i].data<double>()[k] = std::max(noise[i].data<double>()[k], per_step);
      }
    }
  }
  // A half type rounds only where a result is stored, which the nudges model in full. Elsewhere every addition does.
  const double margin = nudges_halves ? 1.5 : 8 * std::sqrt(static_cast<double>(terms));
  for (Tensor& each : noise) {
    // A few samples can miss one element's noise by chance.
    each = combine(Fold::Max, each, full({}, typical_size(each) / 2, DType::Float64, serial_host())) * margin;
  }
  return noise;
}

}  // namespace shardsim::internal
