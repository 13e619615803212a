#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>

#include "core/base/float8.hpp"
#include "core/base/half.hpp"

namespace shardsim::internal {

// All that is known of a dtype is its row here: its enumerator, the C++ type that stores it, its name in a safetensors
// file, its own name with others that people and PyTorch write, and for a float its `FloatFormat`.
#define SHARDSIM_DTYPES(ROW)                                                                              \
  ROW(Bool, bool, "BOOL", "bool boolean b8", {})                                                          \
  ROW(UInt8, uint8_t, "U8", "uint8 byte u8", {})                                                          \
  ROW(Int8, int8_t, "I8", "int8 char i8", {})                                                             \
  ROW(Int16, int16_t, "I16", "int16 short i16", {})                                                       \
  ROW(Int32, int32_t, "I32", "int32 int i32", {})                                                         \
  ROW(Int64, int64_t, "I64", "int64 long i64", {})                                                        \
  ROW(Float8E4M3, Float8E4M3, "F8_E4M3", "float8_e4m3fn e4m3 f8e4m3fn", {0x1p-3, 0x1p-6, 448, 0, 0})      \
  ROW(Float8E5M2, Float8E5M2, "F8_E5M2", "float8_e5m2 e5m2 f8e5m2", {0x1p-2, 0x1p-14, 57344, 0, 0})       \
  ROW(Float16, Float16, "F16", "float16 half fp16 f16", {0x1p-10, 0x1p-14, 0x1.ffcp15, 1e-3, 1e-5})       \
  ROW(BFloat16, BFloat16, "BF16", "bfloat16 bf16", {0x1p-7, 0x1p-126, 0x1.fep127, 1.6e-2, 1e-5})          \
  ROW(Float32, float, "F32", "float32 float fp32 f32", {0x1p-23, 0x1p-126, 0x1.fffffep127, 1.3e-6, 1e-5}) \
  ROW(Float64, double, "F64", "float64 double fp64 f64", {0x1p-52, 0x1p-1022, 0x1.fffffffffffffp1023, 1e-7, 1e-7})

#define SHARDSIM_ENUMERATOR(name, ...) name,
enum class DType : uint8_t { SHARDSIM_DTYPES(SHARDSIM_ENUMERATOR) };
#undef SHARDSIM_ENUMERATOR

/// In type promotion, a later category wins over an earlier one.
enum class Category : uint8_t { Bool, Integer, Float };

/// All zero for integers and bool.
struct FloatFormat {
  /// The gap between 1 and the next value.
  double epsilon = 0;
  double smallest_normal = 0;
  double largest = 0;
  /// The defaults of torch.testing.assert_close.
  double usual_rtol = 0;
  double usual_atol = 0;
};

struct DTypeFacts {
  template <class Stored>
  static constexpr DTypeFacts of(DType dtype, std::string_view safetensors_name, std::string_view names,
                                 FloatFormat format) {
    DTypeFacts facts{dtype, Category::Float, sizeof(Stored), 0, 0, format, safetensors_name, names};
    if constexpr (std::is_integral_v<Stored>) {
      facts.category = std::is_same_v<Stored, bool> ? Category::Bool : Category::Integer;
      facts.lowest = std::numeric_limits<Stored>::min();  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
      facts.highest = std::numeric_limits<Stored>::max();
    }
    return facts;
  }

  DType dtype;
  Category category;
  int bytes;
  /// The range of an integer or bool.
  int64_t lowest;
  int64_t highest;
  FloatFormat format;
  std::string_view safetensors_name;
  /// With a space between each and the next.
  std::string_view names;
};

#define SHARDSIM_FACTS(name, Stored, ...) DTypeFacts::of<Stored>(DType::name, __VA_ARGS__),
inline constexpr std::array dtype_table{SHARDSIM_DTYPES(SHARDSIM_FACTS)};
#undef SHARDSIM_FACTS

constexpr const DTypeFacts& facts_of(DType dtype) { return dtype_table[static_cast<size_t>(dtype)]; }

constexpr int size_of(DType dtype) { return facts_of(dtype).bytes; }
constexpr bool is_floating(DType dtype) { return facts_of(dtype).category == Category::Float; }
/// A float that is only stored, and is computed with as float32.
constexpr bool is_half(DType dtype) { return is_floating(dtype) && size_of(dtype) < size_of(DType::Float32); }
constexpr bool is_float8(DType dtype) { return is_floating(dtype) && size_of(dtype) == 1; }
/// An integer that ordinary arithmetic makes wrap round.
constexpr bool is_small_integer(DType dtype) {
  return facts_of(dtype).category == Category::Integer && size_of(dtype) < size_of(DType::Int32);
}
constexpr double epsilon(DType dtype) { return facts_of(dtype).format.epsilon; }
constexpr double smallest_normal(DType dtype) { return facts_of(dtype).format.smallest_normal; }
/// A float that ordinary numbers can overflow, and whose subnormals no device flushes to zero.
constexpr bool has_narrow_range(DType dtype) { return smallest_normal(dtype) > smallest_normal(DType::Float32); }

/// What `value` becomes in an integer dtype.
constexpr int64_t wrapped(int64_t value, DType dtype) {
  if (dtype == DType::Int64) return value;
  const auto lowest = static_cast<uint64_t>(facts_of(dtype).lowest);
  const uint64_t mask = static_cast<uint64_t>(facts_of(dtype).highest) - lowest;
  return static_cast<int64_t>(((static_cast<uint64_t>(value) - lowest) & mask) + lowest);
}

/// The type that kernels do a dtype's arithmetic in: Int64, Float32 or Float64.
constexpr DType compute_type(DType dtype) {
  if (!is_floating(dtype)) return DType::Int64;
  return is_half(dtype) ? DType::Float32 : dtype;
}

/// torch.promote_types. For a float8, which ops refuse to promote, it gives a dtype that holds both.
DType promote(DType a, DType b);

std::string_view name_of(DType dtype);
/// Reads "float32", and forms such as "torch.float32", "float", "bf16" and "long", in any letter case.
DType parse_dtype(std::string_view text);

}  // namespace shardsim::internal
