#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/base/dtype.hpp"
#include "core/base/half.hpp"

// The C++ type of each dtype, and the conversions between them. Compiles for host and device.
namespace shardsim::internal {

/// Whether it is a float that is only stored, and has `from` and `widened`.
template <class T>
inline constexpr bool is_half_type = std::is_class_v<T>;

/// Integers wrap. A float is cut towards zero, and one that the integer cannot hold gives its lowest value, as on x86.
/// As in PyTorch, a float goes to a small integer through int32, or through int64 if that is unsigned.
template <class To, class From>
SHARDSIM_HOST_DEVICE To convert(From value) {
  if constexpr (is_half_type<From>) {
    return convert<To>(value.widened());
  } else if constexpr (is_half_type<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From> && sizeof(To) < sizeof(int32_t)) {
    return static_cast<To>(convert<std::conditional_t<std::is_signed_v<To>, int32_t, int64_t>>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    constexpr To lowest = std::numeric_limits<To>::min();
    constexpr From bound = -static_cast<From>(lowest);
    return value > -bound && value < bound ? static_cast<To>(value) : lowest;
  } else {
    return static_cast<To>(value);
  }
}

/// Calls `visitor` with a value of the type that a compute type (Int64, Float32 or Float64) names.
template <class Visitor>
decltype(auto) visit_compute_type(DType dtype, const Visitor& visitor) {
  if (dtype == DType::Float32) return visitor(float{});
  if (dtype == DType::Float64) return visitor(double{});
  return visitor(int64_t{});
}

/// Calls `visitor` with a value of the type that `dtype` is stored as.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, const Visitor& visitor) {
#define SHARDSIM_CASE(name, Stored, ...) \
  case DType::name:                      \
    return visitor(std::type_identity_t<Stored>{});
  switch (dtype) { SHARDSIM_DTYPES(SHARDSIM_CASE) }
#undef SHARDSIM_CASE
  __builtin_unreachable();
}

/// Calls `visitor` with an unsigned integer as wide as `dtype`, for kernels that only move elements.
template <class Visitor>
void visit_width(DType dtype, const Visitor& visitor) {
  const int width = size_of(dtype);
  if (width == 1) return visitor(uint8_t{});
  if (width == 2) return visitor(uint16_t{});
  if (width == 4) return visitor(uint32_t{});
  visitor(uint64_t{});
}

}  // namespace shardsim::internal
