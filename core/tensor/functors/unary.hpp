#pragma once

#include "core/tensor/functors/functor.hpp"

// Pointwise ops of one tensor.
namespace shardsim::internal::functors {

inline constexpr double sqrt_half = 0.7071067811865476;
inline constexpr double sqrt_two_over_pi = 0.7978845608028654;
inline constexpr double log_of_two = 0.6931471805599453;
inline constexpr double gelu_cubic = 0.044715;

/// Copies, casts and fills.
struct Copy {
  static constexpr Spec spec{"_copy(Tensor self)", Types::Any};
  SHARDSIM_SCALAR value(T x) { return x; }
  static Traits traits(const Call& /*call*/) { return {.selects = first}; }
};

struct Neg {
  static constexpr Spec spec{"neg(Tensor self)", Types::Numeric};
  SHARDSIM_SCALAR value(T x) { return negated(x); }
  SHARDSIM_SCALAR gradient(T g, T /*x*/) { return -g; }
  static Traits traits(const Call& /*call*/) { return {.linear = {first}, .slopes = {-1}}; }
};

struct Sign : Increasing, Stepwise {
  static constexpr Spec spec{"sign(Tensor self)", Types::Any};
  SHARDSIM_SCALAR value(T x) { return static_cast<T>(static_cast<int>(x > 0) - static_cast<int>(x < 0)); }
  static Edges edges(double x) { return {under(x, 0)}; }
};

struct Abs : EvenPower<1> {
  static constexpr Spec spec{"abs(Tensor self)", Types::Numeric};
  SHARDSIM_SCALAR value(T x) {
    if constexpr (std::is_integral_v<T>) {
      return x < 0 ? negated(x) : x;
    } else {
      return std::fabs(x);
    }
  }
  SHARDSIM_SCALAR gradient(T g, T x) { return g * Sign::value(x); }
  static Edges edges(double x) { return {under(x, 0)}; }
};

struct Relu {
  static constexpr Spec spec{"relu(Tensor self)", Types::Numeric};
  SHARDSIM_SCALAR value(T x) { return x < 0 ? T(0) : x; }
  SHARDSIM_SCALAR gradient(T g, T x) { return x <= 0 ? T(0) : g; }
  static Traits traits(const Call& /*call*/) {
    return {.slopes = {1}, .power = 1, .is_nonnegative = true, .never_wraps = true};
  }
  static Edges edges(double x) { return {under(x, 0)}; }
};

struct LeakyRelu {
  static constexpr Spec spec{"leaky_relu(Tensor self, Scalar negative_slope=0.01)", Types::Floating};
  SHARDSIM_SCALAR value(T x, T slope) { return x > 0 ? x : x * slope; }
  SHARDSIM_SCALAR gradient(T g, T x, T slope) { return x > 0 ? g : g * slope; }
  static Traits traits(const Call& call) {
    return {.slopes = {call.numbers[1] > 0 || (call.numbers[1] == 0 && call.is_finite(first)) ? 1 : 0}};
  }
  static Edges edges(double x, double /*slope*/) { return {over(x, 0)}; }
};

struct Threshold {
  static constexpr Spec spec{"threshold(Tensor self, Scalar threshold, Scalar value) like threshold=0.5 value=-1.0",
                             Types::Numeric};
  SHARDSIM_SCALAR value(T x, T threshold, T fill) { return x <= threshold ? fill : x; }
  SHARDSIM_SCALAR gradient(T g, T x, T threshold, T /*fill*/) { return x <= threshold ? T(0) : g; }
  static Traits traits(const Call& call) {
    return {.slopes = {call.numbers[2] <= call.numbers[1] ? 1 : 0}, .never_wraps = true};
  }
  static Edges edges(double x, double threshold, double /*fill*/) { return {over(x, threshold)}; }
};

struct Exp : IncreasingAndPositive, Curved {
  static constexpr Spec spec{"exp(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return std::exp(x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return g * std::exp(x); }
};

struct Exp2 : IncreasingAndPositive, Curved {
  static constexpr Spec spec{"exp2(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return std::exp2(x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return g * std::exp2(x) * T(log_of_two); }
};

struct Expm1 : Increasing, Curved {
  static constexpr Spec spec{"expm1(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return std::expm1(x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return g * std::exp(x); }
};

struct Log : Curved {
  static constexpr Spec spec{"log(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return std::log(x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return g / x; }
  static Traits traits(const Call& call) { return rising_from_an_end(call, false); }
};

struct Log2 : Curved {
  static constexpr Spec spec{"log2(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return std::log2(x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return g / (x * T(log_of_two)); }
  static Traits traits(const Call& call) { return rising_from_an_end(call, false); }
};

struct Log1p : Curved {
  static constexpr Spec spec{"log1p(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return std::log1p(x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return g / (1 + x); }
  static Traits traits(const Call& call) { return rising_from_an_end(call, true); }
};

struct Sqrt : Curved {
  static constexpr Spec spec{"sqrt(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return std::sqrt(x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return g / (2 * std::sqrt(x)); }
  static Traits traits(const Call& call) {
    Traits traits = rising_from_an_end(call, true);
    traits.power = 0.5;
    traits.is_nonnegative = true;
    return traits;
  }
};

struct Rsqrt : Curved {
  static constexpr Spec spec{"rsqrt(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return 1 / std::sqrt(x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return T(-0.5) * g * value(x) / x; }
  static Traits traits(const Call& /*call*/) { return {.has_gaps = true}; }
};

struct Reciprocal : Curved {
  static constexpr Spec spec{"reciprocal(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return 1 / x; }
  SHARDSIM_SCALAR gradient(T g, T x) { return -g * value(x) * value(x); }
  static Traits traits(const Call& /*call*/) { return {.degrees = {-1}, .has_gaps = true}; }
};

struct Square : EvenPower<2>, Curved {
  static constexpr Spec spec{"square(Tensor self)", Types::Any};
  SHARDSIM_SCALAR value(T x) { return times(x, x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return 2 * g * x; }
};

struct Sin : Curved {
  static constexpr Spec spec{"sin(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return std::sin(x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return g * std::cos(x); }
};

struct Cos : Curved {
  static constexpr Spec spec{"cos(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return std::cos(x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return -g * std::sin(x); }
};

struct Erf : Increasing, Curved {
  static constexpr Spec spec{"erf(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return std::erf(x); }
  SHARDSIM_SCALAR gradient(T g, T x) { return g * T(1.1283791670955126) * std::exp(-x * x); }
};

struct Tanh : Increasing, Curved {
  static constexpr Spec spec{"tanh(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return std::tanh(x); }
  SHARDSIM_SCALAR gradient(T g, T x) {
    const T y = value(x);
    return g * (1 - y * y);
  }
};

struct Sigmoid : IncreasingAndPositive, Curved {
  static constexpr Spec spec{"sigmoid(Tensor self)", Types::ToFloating};
  SHARDSIM_SCALAR value(T x) { return 1 / (1 + std::exp(-x)); }
  SHARDSIM_SCALAR gradient(T g, T x) {
    const T y = value(x);
    return g * y * (1 - y);
  }
};

struct LogSigmoid : Curved {
  static constexpr Spec spec{"logsigmoid(Tensor self)", Types::Floating};
  SHARDSIM_SCALAR value(T x) { return (x < 0 ? x : T(0)) - std::log1p(std::exp(-std::fabs(x))); }
  SHARDSIM_SCALAR gradient(T g, T x) { return g * Sigmoid::value(-x); }
  static Traits traits(const Call& /*call*/) { return {.slopes = {1}}; }
};

struct Silu : Curved {
  static constexpr Spec spec{"silu(Tensor self)", Types::Floating};
  SHARDSIM_SCALAR value(T x) { return x / (1 + std::exp(-x)); }
  SHARDSIM_SCALAR gradient(T g, T x) {
    const T s = Sigmoid::value(x);
    return g * s * (1 + x * (1 - s));
  }
};

struct Softplus {
  static constexpr Spec spec{"softplus(Tensor self, Scalar beta=1, Scalar threshold=20)", Types::Floating};
  SHARDSIM_SCALAR value(T x, T beta, T threshold) {
    return x * beta > threshold ? x : std::log1p(std::exp(x * beta)) / beta;
  }
  SHARDSIM_SCALAR gradient(T g, T x, T beta, T threshold) {
    return x * beta > threshold ? g : g * Sigmoid::value(x * beta);
  }
  /// It has no slope: it steps down a little where it becomes the identity.
  static Traits traits(const Call& call) { return {.has_gaps = !(call.numbers[1] > 0 || call.numbers[1] < 0)}; }
  static Edges edges(double x, double beta, double threshold) { return {over(x * beta, threshold), bend(x, 0)}; }
};

struct Gelu : Curved {
  static constexpr Spec spec{"gelu(Tensor self, {none|tanh} approximate=none)", Types::Floating};
  SHARDSIM_SCALAR value(T x) { return T(0.5) * x * (1 + std::erf(x * T(sqrt_half))); }
  SHARDSIM_SCALAR gradient(T g, T x) {
    const T density = T(0.5 * sqrt_two_over_pi) * std::exp(T(-0.5) * x * x);
    return g * (T(0.5) * (1 + std::erf(x * T(sqrt_half))) + x * density);
  }
};

struct GeluTanh : Curved {
  static constexpr Spec spec{Gelu::spec.signature, Types::Floating, "tanh"};
  SHARDSIM_SCALAR value(T x) {
    return T(0.5) * x * (1 + std::tanh(T(sqrt_two_over_pi) * (x + T(gelu_cubic) * x * x * x)));
  }
  SHARDSIM_SCALAR gradient(T g, T x) {
    const T t = std::tanh(T(sqrt_two_over_pi) * (x + T(gelu_cubic) * x * x * x));
    return g * T(0.5) * (1 + t + x * (1 - t * t) * T(sqrt_two_over_pi) * (1 + T(3 * gelu_cubic) * x * x));
  }
};

struct Floor : Increasing, Stepwise {
  static constexpr Spec spec{"floor(Tensor self)", Types::Numeric};
  SHARDSIM_SCALAR value(T x) {
    if constexpr (std::is_integral_v<T>) {
      return x;
    } else {
      return std::floor(x);
    }
  }
  static Edges edges(double x) { return steps(x); }
};

struct Ceil : Increasing, Stepwise {
  static constexpr Spec spec{"ceil(Tensor self)", Types::Numeric};
  SHARDSIM_SCALAR value(T x) {
    if constexpr (std::is_integral_v<T>) {
      return x;
    } else {
      return std::ceil(x);
    }
  }
  static Edges edges(double x) { return steps(x); }
};

struct Trunc : Increasing, Stepwise {
  static constexpr Spec spec{"trunc(Tensor self)", Types::Numeric};
  SHARDSIM_SCALAR value(T x) {
    if constexpr (std::is_integral_v<T>) {
      return x;
    } else {
      return std::trunc(x);
    }
  }
  static Edges edges(double x) { return steps(x); }
};

struct Round : Increasing {
  static constexpr Spec spec{"round(Tensor self, Scalar decimals=0)", Types::Numeric};
  SHARDSIM_SCALAR value(T x, T decimals) {
    if constexpr (std::is_integral_v<T>) {
      return x;
    } else {
      if (decimals == 0) return std::rint(x);
      const T scale = std::pow(T(10), std::fabs(decimals));
      return decimals > 0 ? std::rint(x * scale) / scale : std::rint(x / scale) * scale;
    }
  }
  SHARDSIM_SCALAR gradient(T /*g*/, T /*x*/, T /*decimals*/) { return 0; }
  static const char* objection(const Call& call) {
    return !is_floating(call.promoted) && call.numbers[1] != 0 ? "decimals needs a floating tensor" : nullptr;
  }
  static Edges edges(double x, double decimals) { return steps(x * std::pow(10.0, decimals)); }
};

struct LogicalNot {
  static constexpr Spec spec{"logical_not(Tensor self) like {shape:[m,n],dtype:bool}", Types::Predicate};
  SHARDSIM_SCALAR value(T x) { return x == 0; }
  static Traits traits(const Call& call) {
    return {.slopes = {call.is_nonnegative(first) ? -1 : 0}, .never_wraps = true};
  }
  static Edges edges(double x) { return {equal(x, 0)}; }
};

struct IsNan {
  static constexpr Spec spec{"isnan(Tensor self)", Types::Predicate};
  SHARDSIM_SCALAR value(T x) { return is_nan(x); }
};

struct IsFinite {
  static constexpr Spec spec{"isfinite(Tensor self)", Types::Predicate};
  SHARDSIM_SCALAR value(T x) {
    if constexpr (std::is_integral_v<T>) {
      return 1;
    } else {
      return std::isfinite(x);
    }
  }
};

/// `nan_to_num`, once the defaults that depend on the dtype are filled in.
struct NanToNum {
  static constexpr Spec spec{"_nan_to_num(Tensor self, Scalar nan, Scalar posinf, Scalar neginf)", Types::Floating};
  SHARDSIM_SCALAR value(T x, T for_nan, T highest, T lowest) {
    if (std::isfinite(x)) return x;
    return is_nan(x) ? for_nan : x > 0 ? highest : lowest;
  }
};

using Unary = List<Copy, Neg, Sign, Abs, Relu, LeakyRelu, Threshold, Exp, Expm1, Log, Log1p, Sqrt, Rsqrt, Reciprocal,
                   Square, Sin, Cos, Erf, Tanh, Sigmoid, Silu, Softplus, Gelu, GeluTanh, Floor, Ceil, Trunc, Round,
                   LogicalNot, Exp2, Log2, LogSigmoid, IsNan, IsFinite, NanToNum>;

}  // namespace shardsim::internal::functors
