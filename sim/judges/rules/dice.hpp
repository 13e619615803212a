#pragma once

#include "core/base/random.hpp"

namespace shardsim::internal::rules {

/// Small random numbers, four to a draw.
class Dice {
 public:
  explicit Dice(Random& random) : random_(random) {}

  /// In [0, bound), for a bound of at most 2^16.
  [[gnu::always_inline]] int below(int bound) {
    if (left_ == 0) {
      bits_ = random_.bits();
      left_ = 4;
    }
    const uint64_t draw = bits_ & 0xFFFFU;
    bits_ >>= 16U;
    --left_;
    return static_cast<int>(draw * bound >> 16U);
  }
  int within(int reach) { return below(2 * reach + 1) - reach; }
  bool one_in(int count) { return below(count) == 0; }

 private:
  Random& random_;
  uint64_t bits_ = 0;
  int left_ = 0;
};

}  // namespace shardsim::internal::rules
