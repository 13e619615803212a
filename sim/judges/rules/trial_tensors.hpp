#pragma once

#include <algorithm>
#include <limits>
#include <span>

#include "core/tensor/element.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"

// Between a trial's numbers and the tensors that its op is given. Floats are float64, whatever dtype they declare.
namespace shardsim::internal::rules {

template <class T>
T saturated(double value) {
  if constexpr (std::is_floating_point_v<T>) {
    return value;
  } else if constexpr (std::is_same_v<T, bool>) {
    return value != 0;
  } else {
    constexpr T largest = std::numeric_limits<T>::max();
    return value >= static_cast<double>(largest)
               ? largest
               : static_cast<T>(std::max<double>(value, std::numeric_limits<T>::min()));
  }
}

/// Sets element i of one array of a contiguous host tensor to `value(i)`.
template <class Source>
void fill_row(const Tensor& tensor, int64_t row, const Source& value) {
  const auto fill = [&, count = tensor.numel()]<class T>(T* data) {
    for (int64_t i = 0; i < count; ++i) data[row * count + i] = saturated<T>(value(i));
  };
  visit_dtype(tensor.dtype(), [&]<class T>(T) {
    if constexpr (!is_half_type<T>) fill(tensor.data<T>());
  });
}

/// A tensor whose element i is `value(i)`, on a host device.
template <class Source>
Tensor make_tensor(const Dims& shape, DType dtype, Source value, Device* device = serial_host()) {
  Tensor tensor = Tensor::empty(shape, is_floating(dtype) ? DType::Float64 : dtype, device);
  fill_row(tensor, 0, value);
  return tensor;
}

/// Makes it contiguous, and Float64 or Int64.
inline void make_plain(Tensor& tensor) {
  const DType plain = is_floating(tensor.dtype()) ? DType::Float64 : DType::Int64;
  if (tensor.dtype() != plain) tensor = cast(tensor, plain);
  if (!tensor.is_contiguous()) tensor = contiguous(tensor);
}

inline Tensors plain_results(Tensors tensors) {
  std::ranges::for_each(tensors, make_plain);
  return tensors;
}

/// The elements of a plain tensor; none for integers and bools.
inline std::span<const double> floats_of(const Tensor& plain) {
  return {plain.data<double>(), is_floating(plain.dtype()) ? static_cast<size_t>(plain.batch() * plain.numel()) : 0};
}

inline double largest_finite(std::span<const double> values) {
  double largest = 0;
  for (const double value : values) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

/// Between two plain tensors, where it is finite.
inline double largest_change(const Tensor& before, const Tensor& after) {
  double largest = 0;
  if (before.shape() != after.shape()) return largest;
  const std::span<const double> moved = floats_of(after);
  for (size_t i = 0; i < moved.size(); ++i) {
    const double change = std::abs(moved[i] - before.data<double>()[i]);
    if (std::isfinite(change)) largest = std::max(largest, change);
  }
  return largest;
}

}  // namespace shardsim::internal::rules
