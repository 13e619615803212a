// The tracker's pointwise kernels. An operand's error is passed on by running the functor again with that operand
// moved, which needs no derivative and also sees a jump that lies within the error.
#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "core/tensor/element.hpp"
#include "core/tensor/functors/all.hpp"
#include "sim/judges/values/tracking/tracker.hpp"

namespace shardsim::internal {
namespace {

template <class... Functor>
bool is_any_of(int functor) {
  return ((functor == functor_id<Functor>) || ...);
}

/// These only pick, or give whole numbers. Leaving one out is safe, and makes its errors a little larger.
bool never_rounds(int functor) {
  using namespace functors;
  return is_any_of<Neg, Sign, Abs, Relu, Threshold, Floor, Ceil, Trunc, Maximum, Minimum, Clamp, ClampByNumbers, Where,
                   MaskedFill, DivTrunc, DivFloor, NanToNum>(functor);
}

/// Whether terms of the size of the first input may cancel inside the functor, as in `1 + erf(x)`.
bool may_cancel(const MapCall& call) {
  using namespace functors;
  if (call.derivative >= 0) return is_any_of<Tanh, Sigmoid, Silu, Gelu, GeluTanh>(call.functor);
  if (is_any_of<Add, Sub>(call.functor)) return std::abs(call.inputs[2].real) != 1;
  return is_any_of<Gelu, GeluTanh, Lerp, Addcmul, Addcdiv>(call.functor);
}

/// In float32 these are approximations, and count as two roundings of 2 epsilon each. The host's `erf` and `tanh` are
/// off by up to 3.6 epsilon, `silu` by 2 and `sigmoid` by 1.6.
bool is_approximated(const MapCall& call) {
  using namespace functors;
  return call.compute == DType::Float32 && is_any_of<Erf, Tanh, Sigmoid, Silu>(call.functor);
}

/// The lower half of its digits are zeros, and not because it is all that is left of terms that cancelled.
bool looks_exact(double value, double error) {
  return value == 0 || (std::countr_zero(std::bit_cast<uint64_t>(value)) >= 26 && std::abs(value) > 1024 * error);
}

bool fits_exactly(const View& source, DType dtype) {
  if (source.data == nullptr) return source.real == 0 || source.real == 1;
  return source.dtype == dtype || size_of(source.dtype) < size_of(dtype);
}

/// Cuts the outermost dimension that can be cut.
std::array<MapCall, 2> halves_of(const MapCall& call) {
  int dim = 0;
  while (call.extent.sizes[dim] == 1) ++dim;
  const int64_t size = call.extent.sizes[dim];
  std::array halves{call, call};
  halves[0].extent.sizes[dim] = size / 2;
  halves[1].extent.sizes[dim] = size - size / 2;
  for (MapCall& half : halves) half.extent.count = call.extent.count / size * half.extent.sizes[dim];
  const auto advance = [&](View& view) {
    if (view.data != nullptr) view.data += size / 2 * view.strides[dim] * size_of(view.dtype);
  };
  advance(halves[1].output);
  std::for_each_n(halves[1].inputs.begin(), call.input_count, advance);
  return halves;
}

/// Saturation is no rounding: a run in float64 without it would hide a missing scale.
void saturate(std::span<double> values, DType dtype) {
  const double largest = facts_of(dtype).format.largest;
  for (double& value : values) value = std::clamp(value, -largest, largest);
}

/// Every right run casts a value to the same float8, unless its error reaches a tie. So that is all the error there is.
void keep_only_jumps(std::span<const double> values, std::span<double> errors, DType dtype) {
  visit_dtype(dtype, [&]<class Stored>(Stored) {
    const auto rounded = [](double value) { return convert<double>(convert<Stored>(value)); };
    for (size_t i = 0; i < values.size(); ++i) {
      const double above = rounded(values[i] + errors[i]);
      const double below = rounded(values[i] - errors[i]);
      if (std::isnan(values[i]) || errors[i] >= unbounded_error) continue;
      errors[i] = above == below ? 0 : std::min(above - below, unbounded_error);
    }
  });
}

View constant_view(double value) { return {.data = nullptr, .real = value}; }

}  // namespace

void Tracker::map(const MapCall& call) {
  constexpr int64_t most_at_once = 1 << 16;
  if (!is_floating(call.output.dtype)) {
    MapCall wide = call;
    if (is_floating(call.compute)) wide.compute = DType::Float64;
    for (int i = 0; i < call.input_count; ++i) wide.inputs[i] = values_of(call.inputs[i]);
    return host_->map(wide);
  }
  const bool may_saturate = call.output.dtype == DType::Float8E4M3 && call.inputs[0].dtype != call.output.dtype;
  if (call.functor == functor_id<functors::Copy> &&
      ((rounding_ == Rounding::OfFloat64 && !may_saturate) || fits_exactly(call.inputs[0], call.output.dtype))) {
    return copy_floats(call);
  }
  if (call.extent.count <= most_at_once) return map_floats(call);
  for (const MapCall& half : halves_of(call)) map(half);
}

void Tracker::copy_floats(const MapCall& call) {
  const View& source = call.inputs[0];
  const View& target = call.output;
  copy_elements(host_, call.extent, values_of(target), values_of(source));
  const bool has_shadow = source.data != nullptr && is_floating(source.dtype);
  const double* errors = has_shadow ? memory_.errors_if_any(source.data, source.dtype) : nullptr;
  if (errors == nullptr && memory_.errors_if_any(target.data, target.dtype) == nullptr) return;
  copy_elements(host_, call.extent, shadow_view(target, memory_.errors(target.data, target.dtype)),
                errors != nullptr ? shadow_view(source, errors) : constant_view(0));
}

void Tracker::map_floats(const MapCall& call) {
  const Extent& extent = call.extent;
  const DType dtype = call.output.dtype;
  const Tensor results = scratch(extent.count);
  const Tensor variance = scratch(extent.count);
  const std::span errors(variance.data<double>(), extent.count);
  std::ranges::fill(errors, 0);

  MapCall wide = call;
  wide.compute = DType::Float64;
  wide.output = dense_view(results.data<double>(), extent);
  for (int i = 0; i < call.input_count; ++i) wide.inputs[i] = values_of(call.inputs[i]);
  host_->map(wide);
  for (int i = 0; i < call.input_count; ++i) {
    const View& input = call.inputs[i];
    if (input.data == nullptr || !is_floating(input.dtype)) continue;
    if (const double* own = memory_.errors_if_any(input.data, input.dtype)) {
      add_effect_of(i, wide, shadow_view(input, own), results.data<double>(), errors.data());
    }
  }
  const bool casts_to_float8 = is_float8(dtype) && call.functor == functor_id<functors::Copy>;
  if (!never_rounds(call.functor) && !casts_to_float8)
    add_own_rounding(call, wide, results.data<double>(), errors.data());
  std::ranges::transform(errors, errors.begin(), error_from);
  const std::span values(results.data<double>(), extent.count);
  if (dtype == DType::Float8E4M3) saturate(values, dtype);
  if (casts_to_float8 && rounding_ == Rounding::OfDeclaredTypes) keep_only_jumps(values, errors, dtype);

  View computed = wide.output;
  if (rounding_ == Rounding::OfDeclaredTypes && is_half(dtype)) {
    // Half types tie and cross thresholds often, so later masks must be made from the values as they are stored.
    copy_elements(host_, extent, call.output, computed);
    computed = call.output;
  }
  copy_elements(host_, extent, values_of(call.output), computed);
  copy_elements(host_, extent, shadow_view(call.output, memory_.errors(call.output.data, dtype)),
                dense_view(errors.data(), extent));
}

void Tracker::add_effect_of(int input, MapCall wide, const View& errors, const double* results, double* variance) {
  const Extent& extent = wide.extent;
  const std::array moved{scratch(extent.count), scratch(extent.count)};
  auto* above = moved[0].data<double>();
  auto* other = moved[1].data<double>();
  copy_elements(host_, extent, dense_view(above, extent), wide.inputs[input]);
  copy_elements(host_, extent, dense_view(other, extent), errors);
  // A value that looks exact is moved twice the same way, so that a jump just at it, as in `floor(1 + 1)`, allows
  // nothing. Another run that came to a slightly different value counts the jump itself.
  std::vector<bool> skips_jump(extent.count);
  for (int64_t i = 0; i < extent.count; ++i) {
    const double value = above[i];
    const double error = other[i];
    skips_jump[i] = rounding_ == Rounding::OfFloat64 && looks_exact(value, error);
    above[i] = value + error;
    other[i] = skips_jump[i] ? value + 2 * error : value - error;
  }
  for (double* operand : {above, other}) {
    wide.inputs[input] = wide.output = dense_view(operand, extent);
    host_->map(wide);
  }
  const auto gap = [](double result, double other) {
    if (result == other || (std::isnan(result) && std::isnan(other))) return 0.0;
    const double distance = std::abs(result - other);
    return distance < unbounded_error ? distance : unbounded_error;
  };
  for (int64_t i = 0; i < extent.count; ++i) {
    const double effect =
        skips_jump[i] ? gap(above[i], other[i]) : std::max(gap(results[i], above[i]), gap(results[i], other[i]));
    variance[i] += effect * effect;
  }
}

void Tracker::add_own_rounding(const MapCall& call, const MapCall& wide, const double* results, double* variance) {
  const DType dtype = call.output.dtype;
  const int64_t count = call.extent.count;
  const double underflow = rounding_ == Rounding::OfFloat64 ? 0 : smallest_normal(dtype);
  // Below the smallest normal number of a narrow range, steps stay the same size. Other types may be flushed to zero.
  const double least = has_narrow_range(dtype) ? unit(dtype) * underflow : underflow;
  const double approximation = rounding_ != Rounding::OfFloat64 && is_approximated(call) ? unit(call.compute) : 0;
  for (int64_t i = 0; i < count; ++i) {
    if (results[i] == 0 || !std::isfinite(results[i])) continue;
    const double size = std::abs(results[i]);
    const double error = (unit(dtype) + approximation) * size + least;
    variance[i] += error * error;
    largest_ = std::max(largest_, size);
  }
  if (!may_cancel(call)) return;
  const Tensor terms = scratch(count);
  copy_elements(host_, call.extent, dense_view(terms.data<double>(), call.extent), wide.inputs[0]);
  const double inside = sum_variance(compute_type(dtype), 1);
  for (int64_t i = 0; i < count; ++i) variance[i] += inside * finite_square(terms.data<double>()[i]);
}

}  // namespace shardsim::internal
