#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

namespace shardsim::internal {

/// Folds `value` into `seed` with SplitMix64's finaliser. Serves for hashes and for deriving seeds.
constexpr uint64_t mix(uint64_t seed, uint64_t value) {
  uint64_t z = seed + 0x9E3779B97F4A7C15ULL * (value + 1);
  z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  z = (z ^ (z >> 27U)) * 0x94D049BB133111EBULL;
  return z ^ (z >> 31U);
}

constexpr uint64_t mix(uint64_t seed, std::string_view text) {
  for (const char letter : text) seed = mix(seed, static_cast<unsigned char>(letter));
  return seed;
}

/// The standard distributions differ between libraries, and a seed must give the same numbers everywhere.
class Random {
 public:
  explicit Random(uint64_t seed) : seed_(mix(seed, 0)) {}

  [[gnu::always_inline]] uint64_t bits() { return mix(seed_, count_++); }
  /// In [0, bound), for a positive bound.
  int64_t below(int64_t bound) { return static_cast<int64_t>((static_cast<__uint128_t>(bits()) * bound) >> 64U); }
  /// In [low, high].
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool one_in(int64_t count) { return below(count) == 0; }
  /// In [0, 1).
  double uniform() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }
  template <class List>
  auto pick(const List& list) {
    return list[below(static_cast<int64_t>(list.size()))];
  }

 private:
  uint64_t seed_;
  uint64_t count_ = 0;
};

}  // namespace shardsim::internal
