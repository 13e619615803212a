#pragma once

#include <cstdint>
#include <string_view>

namespace shardsim::internal {

enum class DType : uint8_t { Bool, Int32, Int64, Float16, BFloat16, Float32, Float64 };

constexpr bool is_floating(DType dtype) { return dtype >= DType::Float16; }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }

constexpr int size_of(DType dtype) {
  if (dtype == DType::Bool) return 1;
  if (is_half(dtype)) return 2;
  return dtype == DType::Int32 || dtype == DType::Float32 ? 4 : 8;
}

/// The type that kernels do a dtype's arithmetic in: Int64, Float32 or Float64.
constexpr DType compute_type(DType dtype) {
  if (!is_floating(dtype)) return DType::Int64;
  return dtype == DType::Float64 ? DType::Float64 : DType::Float32;
}

/// The gap between 1 and the next value; 0 for integers and bool.
double epsilon(DType dtype);
/// The smallest positive normal value; 0 for integers and bool.
double smallest_normal(DType dtype);
/// torch.promote_types.
DType promote(DType a, DType b);

std::string_view name_of(DType dtype);
/// Reads "float32", and forms such as "torch.float32", "float", "bf16" and "long", in any letter case.
DType parse_dtype(std::string_view text);

}  // namespace shardsim::internal
