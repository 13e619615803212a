#include "sim/judges/values/rounding.hpp"

#include <cmath>

#include "core/base/random.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

Tensor as_doubles(const Tensor& x) { return contiguous(cast(x, DType::Float64)); }

template <class T>
Tensor nudged_as(const Tensor& x, const Tensor& spread, double reach, uint64_t seed) {
  const DType dtype = compute_type(x.dtype());
  const Tensor values = contiguous(cast(x, dtype));
  const Tensor extra = spread.defined() ? contiguous(cast(spread, dtype)) : spread;
  Tensor result = Tensor::empty(x.shape(), dtype, serial_host(), x.batch());
  const T* from = values.data<T>();
  const T* more = extra.data<T>();
  T* to = result.data<T>();
  Random random(seed);
  uint64_t bits = 0;
  for (int64_t i = 0, count = x.numel() * x.batch(); i < count; ++i) {
    // A byte is enough for one direction, which is between 1 and 1.5 either way.
    bits = i % 8 == 0 ? random.bits() : bits >> 8U;
    const double draw = (static_cast<double>(bits & 0xFFU) - 127.5) / 256;
    const double size = std::abs(static_cast<double>(from[i])) + (more != nullptr ? more[i] : 0);
    to[i] = std::isfinite(size) ? static_cast<T>(from[i] + reach * size * (draw + std::copysign(1.0, draw))) : from[i];
  }
  return result;
}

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
  const double reach = steps * epsilon(x.dtype());
  return cast(x.dtype() == DType::Float64 ? nudged_as<double>(x, spread, reach, seed)
                                          : nudged_as<float>(x, spread, reach, seed),
              x.dtype());
}

Tensors measure_noise(const NudgedRun& run, int64_t terms, bool nudges_halves, uint64_t samples) {
  Tensors noise;
  for (uint64_t sample = 0; sample < samples; ++sample) {
    const Tensors near = run(1, sample);
    const Tensors far = run(4, sample);
    for (size_t i = 0; i < near.size(); ++i) {
      if (sample == 0) noise.push_back(contiguous(full(near[i].shape(), 0.0, DType::Float64, serial_host())));
      const Tensor from = as_doubles(near[i]);
      const Tensor to = as_doubles(far[i]);
      auto* most = noise[i].data<double>();
      for (int64_t k = 0, count = from.numel(); k < count; ++k) {
        const double per_step = std::abs(to.data<double>()[k] - from.data<double>()[k]) * (1.0 / 3);
        most[k] = std::max(most[k], std::isfinite(per_step) ? per_step : 0);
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
