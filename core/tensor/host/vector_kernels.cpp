// Compiled once for each instruction set, in a namespace of that name. The build renames Eigen's namespace for
// each too, or the linker could give a baseline caller the AVX-512 copy of a template.
//
// It uses Eigen's packets, not its arrays: those compute a buffer's ends with other code, which rounds differently.
#include "core/tensor/host/vector_kernels.hpp"

#include <Eigen/Core>
#include <cstring>
#include <unsupported/Eigen/SpecialFunctions>

#include "core/tensor/functors/unary.hpp"

namespace shardsim::internal::host::SHARDSIM_INSTRUCTIONS {
namespace {

namespace eigen = Eigen::internal;
using eigen::padd;
using eigen::pcmp_lt;
using eigen::pdiv;
using eigen::pmadd;
using eigen::pmul;
using eigen::pselect;
using eigen::psub;

using Packet = eigen::packet_traits<float>::type;
constexpr int64_t width = eigen::packet_traits<float>::size;

Packet all(double value) { return eigen::pset1<Packet>(static_cast<float>(value)); }

/// Up to `width` elements, and `padding` after them.
EIGEN_ALWAYS_INLINE Packet load(const float* source, int64_t count, float padding = 0) {
  if (count >= width) return eigen::ploadu<Packet>(source);
  float padded[width];
  eigen::pstoreu(padded, all(padding));
  std::memcpy(padded, source, static_cast<size_t>(count) * sizeof(float));
  return eigen::ploadu<Packet>(padded);
}

EIGEN_ALWAYS_INLINE void store(float* target, int64_t count, Packet values) {
  if (count >= width) return eigen::pstoreu(target, values);
  float padded[width];
  eigen::pstoreu(padded, values);
  std::memcpy(target, padded, static_cast<size_t>(count) * sizeof(float));
}

EIGEN_ALWAYS_INLINE Packet keeping_nan(Packet x, Packet result) { return pselect(eigen::pcmp_eq(x, x), result, x); }

// Eigen's approximations clamp their argument, so each needs its exact limit put back.
EIGEN_ALWAYS_INLINE Packet saturating(Packet x, double bound, Packet result) {
  return keeping_nan(x, pselect(pcmp_lt(all(bound), x), all(1), pselect(pcmp_lt(x, all(-bound)), all(-1), result)));
}
EIGEN_ALWAYS_INLINE Packet exp(Packet x) {
  const Packet underflows = pcmp_lt(x, all(-87.33));
  return keeping_nan(x, pselect(underflows, all(0), eigen::pexp(pselect(underflows, all(0), x))));
}
EIGEN_ALWAYS_INLINE Packet erf(Packet x) { return saturating(x, 3.9, eigen::perf(x)); }
EIGEN_ALWAYS_INLINE Packet tanh(Packet x) { return saturating(x, 9, eigen::ptanh(x)); }

EIGEN_ALWAYS_INLINE Packet sigmoid(Packet x) { return pdiv(all(1), padd(all(1), exp(eigen::pnegate(x)))); }
EIGEN_ALWAYS_INLINE Packet silu(Packet x) { return pmul(x, sigmoid(x)); }
EIGEN_ALWAYS_INLINE Packet silu_slope(Packet x) {
  const Packet s = sigmoid(x);
  return pmul(s, pmadd(x, psub(all(1), s), all(1)));
}
EIGEN_ALWAYS_INLINE Packet normal_cdf(Packet x) {
  return pmadd(erf(pmul(x, all(functors::sqrt_half))), all(0.5), all(0.5));
}
EIGEN_ALWAYS_INLINE Packet gelu(Packet x) { return pmul(x, normal_cdf(x)); }
EIGEN_ALWAYS_INLINE Packet gelu_slope(Packet x) {
  const Packet density = pmul(all(0.5 * functors::sqrt_two_over_pi), exp(pmul(pmul(x, x), all(-0.5))));
  return pmadd(x, density, normal_cdf(x));
}
EIGEN_ALWAYS_INLINE Packet gelu_tanh(Packet x) {
  const Packet cubic = pmadd(pmul(pmul(x, x), x), all(functors::gelu_cubic), x);
  return pmul(x, sigmoid(pmul(cubic, all(2 * functors::sqrt_two_over_pi))));
}

template <auto Function>
void value_loop(int /*derivative*/, const float* const* inputs, float* output, int64_t count) {
  const float* const x = inputs[0];
  for (int64_t i = 0; i < count; i += width) store(output + i, count - i, Function(load(x + i, count - i)));
}

template <auto Slope>
void gradient_loop(int /*derivative*/, const float* const* inputs, float* output, int64_t count) {
  for (int64_t i = 0; i < count; i += width) {
    store(output + i, count - i, pmul(load(inputs[0] + i, count - i), Slope(load(inputs[1] + i, count - i))));
  }
}

void softmax(const float* row, float* output, int64_t length) {
  constexpr float lowest = -HUGE_VALF;
  constexpr int64_t float_run = 32 * width;
  Packet largest = all(lowest);
  for (int64_t i = 0; i < length; i += width) largest = eigen::pmax(largest, load(row + i, length - i, lowest));
  // A NaN that the maximum drops still spoils the total.
  const Packet shift = all(eigen::predux_max(largest));
  double total = 0;
  for (int64_t start = 0; start < length; start += float_run) {
    Packet part = all(0);
    for (int64_t i = start; i < length && i < start + float_run; i += width) {
      const Packet values = exp(psub(load(row + i, length - i, lowest), shift));
      store(output + i, length - i, values);
      part = padd(part, values);
    }
    total += eigen::predux(part);
  }
  const Packet scale = all(1 / total);
  for (int64_t i = 0; i < length; i += width) store(output + i, length - i, pmul(load(output + i, length - i), scale));
}

}  // namespace

VectorKernels kernels() {
  return {.exp = value_loop<exp>,
          .erf = value_loop<erf>,
          .tanh = value_loop<tanh>,
          .sigmoid = value_loop<sigmoid>,
          .silu = value_loop<silu>,
          .silu_gradient = gradient_loop<silu_slope>,
          .gelu = value_loop<gelu>,
          .gelu_gradient = gradient_loop<gelu_slope>,
          .gelu_tanh = value_loop<gelu_tanh>,
          .softmax = softmax,
          .multiply_floats = multiply<float>,
          .multiply_doubles = multiply<double>};
}

}  // namespace shardsim::internal::host::SHARDSIM_INSTRUCTIONS
