#pragma once

#include "core/tensor/functors/functor.hpp"

// Pointwise ops on the bits of integers. A narrower integer is the low bits of the int64 that it is computed as.
namespace shardsim::internal::functors {

template <class T>
SHARDSIM_HOST_DEVICE int64_t bits_of(T x) {
  return static_cast<int64_t>(x);
}

#define SHARDSIM_TWO_INTEGERS "(Operand self, Operand other) like {shape:[m,n],dtype:int64} {shape:[m,n],dtype:int64}"

/// Of a bool, it is `logical_not`.
struct BitwiseNot {
  static constexpr Spec spec{"bitwise_not(Tensor self) like {shape:[m,n],dtype:int64}", Types::Integral};
  SHARDSIM_SCALAR value(T x) { return static_cast<T>(~bits_of(x)); }
  static Traits traits(const Call& /*call*/) { return {.slopes = {-1}, .never_wraps = true}; }
};

struct BitwiseAnd {
  static constexpr Spec spec{"bitwise_and" SHARDSIM_TWO_INTEGERS, Types::Integral};
  SHARDSIM_SCALAR value(T a, T b) { return static_cast<T>(bits_of(a) & bits_of(b)); }
};

struct BitwiseOr {
  static constexpr Spec spec{"bitwise_or" SHARDSIM_TWO_INTEGERS, Types::Integral};
  SHARDSIM_SCALAR value(T a, T b) { return static_cast<T>(bits_of(a) | bits_of(b)); }
};

struct BitwiseXor {
  static constexpr Spec spec{"bitwise_xor" SHARDSIM_TWO_INTEGERS, Types::Integral};
  SHARDSIM_SCALAR value(T a, T b) { return static_cast<T>(bits_of(a) ^ bits_of(b)); }
};

/// A count that is negative, or past the last bit, shifts every bit out.
struct Shift {
  static const char* objection(const Call& call) {
    return call.promoted == DType::Bool ? "it does not take bool" : nullptr;
  }
  static Edges edges(double /*x*/, double count) { return {under(count, 0), over(count, 62)}; }
};

struct LeftShift : Shift {
  static constexpr Spec spec{"bitwise_left_shift" SHARDSIM_TWO_INTEGERS, Types::Integral};
  SHARDSIM_SCALAR value(T x, T count) {
    return count < 0 || count > 63 ? T(0) : static_cast<T>(bits_of(x) << bits_of(count));
  }
};

struct RightShift : Shift {
  static constexpr Spec spec{"bitwise_right_shift" SHARDSIM_TWO_INTEGERS, Types::Integral};
  SHARDSIM_SCALAR value(T x, T count) {
    return static_cast<T>(bits_of(x) >> (count < 0 || count > 63 ? 63 : bits_of(count)));
  }
  static Traits traits(const Call& /*call*/) { return {.slopes = {1}, .never_wraps = true}; }
};

#undef SHARDSIM_TWO_INTEGERS

using Bitwise = List<BitwiseNot, BitwiseAnd, BitwiseOr, BitwiseXor, LeftShift, RightShift>;

}  // namespace shardsim::internal::functors
