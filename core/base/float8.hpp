#pragma once

#include <cstdint>

#include "core/base/half.hpp"

// The 8-bit floats, as storage only. Conversions round to nearest, ties to even.
namespace shardsim::internal {

/// The code of the nearest number to `size`, the bits of a float that is not negative, if codes went on without end.
template <unsigned fraction_bits, unsigned bias>
SHARDSIM_HOST_DEVICE uint32_t nearest_code(uint32_t size) {
  constexpr unsigned dropped = 23 - fraction_bits;
  if (size < (128 - bias) << 23U) {
    // The last bit of this number is worth one subnormal step, so the addition rounds to those.
    constexpr uint32_t anchor = (128 - bias + dropped) << 23U;
    return same_bits<uint32_t>(same_bits<float>(size) + same_bits<float>(anchor)) - anchor;
  }
  return (size - ((127 - bias) << 23U) + ((1U << (dropped - 1)) - 1) + ((size >> dropped) & 1U)) >> dropped;
}

/// It has no infinities. As in PyTorch 2.14, what is too large becomes 448.
struct Float8E4M3 {
  uint8_t bits;

  SHARDSIM_HOST_DEVICE static Float8E4M3 from(float value) {
    const auto wide = same_bits<uint32_t>(value);
    const uint32_t size = wide & 0x7FFFFFFFU;
    const uint32_t code = nearest_code<3, 7>(size);
    const uint32_t finite = code < 0x7EU ? code : 0x7EU;
    return {static_cast<uint8_t>(((wide >> 24U) & 0x80U) | (size > 0x7F800000U ? 0x7FU : finite))};
  }
  SHARDSIM_HOST_DEVICE float widened() const {
    const uint32_t code = bits & 0x7FU;
    const uint32_t size = code == 0x7FU ? 0x7FC00000U : same_bits<uint32_t>(same_bits<float>(code << 20U) * 0x1p120F);
    return same_bits<float>(size | ((bits & 0x80U) << 24U));
  }
};

/// The upper byte of a float16.
struct Float8E5M2 {
  uint8_t bits;

  SHARDSIM_HOST_DEVICE static Float8E5M2 from(float value) {
    const auto wide = same_bits<uint32_t>(value);
    const uint32_t size = wide & 0x7FFFFFFFU;
    const uint32_t code = nearest_code<2, 15>(size);
    const uint32_t number = code < 0x7CU ? code : 0x7CU;
    return {static_cast<uint8_t>(((wide >> 24U) & 0x80U) | (size > 0x7F800000U ? 0x7FU : number))};
  }
  SHARDSIM_HOST_DEVICE float widened() const { return Float16{static_cast<uint16_t>(bits * 0x100U)}.widened(); }
};

}  // namespace shardsim::internal
