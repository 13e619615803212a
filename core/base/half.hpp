#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define SHARDSIM_HOST_DEVICE __host__ __device__
#else
#define SHARDSIM_HOST_DEVICE
#endif

// The 16-bit floats, as storage only. Conversions round to nearest, ties to even.
namespace shardsim::internal {

template <class To, class From>
SHARDSIM_HOST_DEVICE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

struct BFloat16 {
  uint16_t bits;

  SHARDSIM_HOST_DEVICE static BFloat16 from(float value) {
    const auto wide = same_bits<uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;
    return {static_cast<uint16_t>(is_nan ? 0x7FC0U : (wide + 0x7FFFU + ((wide >> 16U) & 1U)) >> 16U)};
  }
  SHARDSIM_HOST_DEVICE float widened() const { return same_bits<float>(uint32_t{bits} << 16U); }
};

struct Float16 {
  uint16_t bits;

  SHARDSIM_HOST_DEVICE static Float16 from(float value) {
    const auto wide = same_bits<uint32_t>(value);
    const uint32_t size = wide & 0x7FFFFFFFU;
    uint32_t narrow = 0;
    if (size >= 0x47800000U) {  // 65536 or more, or NaN.
      narrow = size > 0x7F800000U ? 0x7E00U : 0x7C00U;
    } else if (size < 0x38800000U) {  // Subnormal: the last bit of 0.5f is worth 2^-24, so the addition rounds it.
      narrow = same_bits<uint32_t>(same_bits<float>(size) + 0.5F) - 0x3F000000U;
    } else {
      narrow = (size - 0x38000000U + 0xFFFU + ((size >> 13U) & 1U)) >> 13U;
    }
    return {static_cast<uint16_t>(((wide >> 16U) & 0x8000U) | narrow)};
  }
  SHARDSIM_HOST_DEVICE float widened() const {
    const uint32_t size = (bits & 0x7FFFU) << 13U;
    const uint32_t wide =
        size >= 0x0F800000U ? size | 0x7F800000U : same_bits<uint32_t>(same_bits<float>(size) * 0x1p112F);
    return same_bits<float>(wide | ((bits & 0x8000U) << 16U));
  }
};

}  // namespace shardsim::internal
