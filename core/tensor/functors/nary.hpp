#pragma once

#include "core/tensor/functors/unary.hpp"

// Pointwise ops of several operands.
namespace shardsim::internal::functors {

/// 1 or -1 if the second operand, as a factor or a divisor, keeps or reverses the order of the first.
inline int slope_by_second(const Call& call) {
  return call.is_nonnegative(second) && call.is_finite(first) ? 1 : sign_of(call.numbers[1]);
}

inline bool may_be_zero(double number) { return !(number > 0 || number < 0); }

struct Add {
  static constexpr Spec spec{"add(Tensor self, Operand other, Scalar alpha=1) like m,n m,n", Types::Any};
  SHARDSIM_SCALAR value(T a, T b, T alpha) { return plus(a, times(alpha, b)); }
  SHARDSIM_SCALAR gradient(int input, T g, T /*a*/, T /*b*/, T alpha) { return input == 0 ? g : g * alpha; }
  static Traits traits(const Call& call) {
    return {.linear = {first | second},
            .slopes = {1, sign_of(call.numbers[2])},
            .is_nonnegative = call.is_nonnegative(first | second | third)};
  }
  static const char* objection(const Call& call) {
    return is_floating(call.dtypes[2]) && !is_floating(call.promoted) ? "alpha must not be a float for integer tensors"
                                                                      : nullptr;
  }
};

struct Sub {
  static constexpr Spec spec{"sub(Tensor self, Operand other, Scalar alpha=1) like m,n m,n", Types::Numeric};
  SHARDSIM_SCALAR value(T a, T b, T alpha) { return plus(a, negated(times(alpha, b))); }
  SHARDSIM_SCALAR gradient(int input, T g, T /*a*/, T /*b*/, T alpha) { return input == 0 ? g : -g * alpha; }
  static Traits traits(const Call& call) {
    return {.linear = {first | second}, .slopes = {1, -sign_of(call.numbers[2])}};
  }
  static const char* objection(const Call& call) {
    return call.dtypes[0] == DType::Bool || call.dtypes[1] == DType::Bool ? "a bool cannot be subtracted"
                                                                          : Add::objection(call);
  }
};

struct Mul {
  static constexpr Spec spec{"mul(Tensor self, Operand other) like m,n m,n", Types::Any};
  SHARDSIM_SCALAR value(T a, T b) { return times(a, b); }
  SHARDSIM_SCALAR gradient(int input, T g, T a, T b) { return g * (input == 0 ? b : a); }
  static Traits traits(const Call& call) {
    return {.linear = {first, second},
            .slopes = {slope_by_second(call), call.is_nonnegative(first) && call.is_finite(second) ? 1 : 0},
            .keeps_product = first | second,
            .degrees = {1, 1},
            .is_nonnegative = call.is_nonnegative(first | second)};
  }
};

struct Div {
  static constexpr Spec spec{"div(Tensor self, Operand other, {trunc|floor}? rounding_mode) like m,n m,n",
                             Types::ToFloating};
  SHARDSIM_SCALAR value(T a, T b) { return a / b; }
  SHARDSIM_SCALAR gradient(int input, T g, T a, T b) { return input == 0 ? g / b : -g * (a / b / b); }
  static Traits traits(const Call& call) {
    return {.linear = {call.numbers[1] != 0 ? first : 0},
            .slopes = {slope_by_second(call)},
            .degrees = {1, -1},
            .is_nonnegative = call.is_nonnegative(first) && call.numbers[1] > 0,
            .has_gaps = may_be_zero(call.numbers[1])};
  }
  static Edges edges(double /*a*/, double b) { return {bend(b, 0)}; }
};

struct Remainder {
  static constexpr Spec spec{"remainder(Operand self, Operand other) like m,n m,n", Types::Numeric, nullptr, true};
  SHARDSIM_SCALAR value(T a, T b) {
    T rest = 0;
    if constexpr (std::is_floating_point_v<T>) {
      rest = std::fmod(a, b);
    } else if (b != 0 && b != -1) {
      rest = a % b;
    }
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  }
  SHARDSIM_SCALAR gradient(int input, T g, T a, T b) { return input == 0 ? g : -g * std::rint((a - value(a, b)) / b); }
  static Traits traits(const Call& call) { return {.has_gaps = may_be_zero(call.numbers[1])}; }
  static Edges edges(double a, double b) { return steps(a / b); }
};

struct DivTrunc {
  static constexpr Spec spec{Div::spec.signature, Types::Numeric, "trunc", true};
  SHARDSIM_SCALAR value(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
      return std::trunc(a / b);
    } else {
      if (b == 0) return 0;
      return b == -1 ? negated(a) : a / b;
    }
  }
  SHARDSIM_SCALAR gradient(T /*g*/, T /*a*/, T /*b*/) { return 0; }
  static Traits traits(const Call& call) {
    return {.slopes = {sign_of(call.numbers[1])},
            .has_gaps = may_be_zero(call.numbers[1]),
            .never_wraps = call.numbers[1] != -1};
  }
  static Edges edges(double a, double b) { return steps(a / b); }
};

struct DivFloor {
  static constexpr Spec spec{Div::spec.signature, Types::Numeric, "floor", true};
  SHARDSIM_SCALAR value(T a, T b) {
    if constexpr (std::is_floating_point_v<T>) {
      if (b == 0) return a / b;
      const T rest = std::fmod(a, b);
      return std::rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
    } else {
      return DivTrunc::value(a, b) - ((a < 0) != (b < 0) && Remainder::value(a, b) != 0 ? 1 : 0);
    }
  }
  SHARDSIM_SCALAR gradient(T /*g*/, T /*a*/, T /*b*/) { return 0; }
  static Traits traits(const Call& call) {
    Traits traits = DivTrunc::traits(call);
    // An infinite piece of a Partial would give NaN.
    if (!call.is_finite(first)) traits.slopes = {};
    return traits;
  }
  static Edges edges(double a, double b) { return steps(a / b); }
};

struct Pow {
  static constexpr Spec spec{"pow(Operand self, Operand exponent) like m,n exponent=2.0", Types::Any};
  SHARDSIM_SCALAR value(T base, T exponent) {
    if constexpr (std::is_floating_point_v<T>) {
      return exponent == 2 ? base * base : std::pow(base, exponent);
    } else {
      if (exponent < 0 && base != 1 && base != -1) return 0;
      T result = 1;
      for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1U) {
        if ((bits & 1U) != 0) result = times(result, base);
        base = times(base, base);
      }
      return result;
    }
  }
  SHARDSIM_SCALAR gradient(int input, T g, T base, T exponent) {
    if (input == 0) return exponent == 0 ? T(0) : g * (exponent * value(base, exponent - 1));
    return base == 0 && exponent >= 0 ? T(0) : g * (value(base, exponent) * std::log(base));
  }
  static Traits traits(const Call& call) {
    const double exponent = call.numbers[1];
    const bool is_root_or_power = exponent > 0 && std::isfinite(exponent);
    const bool is_whole = exponent >= 0 && std::fmod(exponent, 1) == 0;
    const bool is_inside = is_root_or_power && call.is_nonnegative(first);
    return {.slopes = {std::fmod(exponent, 2) == 1 || is_inside ? 1 : 0},
            .keeps_min = call.is_finite(first) && is_root_or_power && !is_whole ? first : 0,
            .power = is_root_or_power ? exponent : 0,
            .is_nonnegative = is_inside || (is_whole && std::fmod(exponent, 2) == 0),
            .has_gaps = !is_whole && !is_inside};
  }
  static const char* objection(const Call& call) {
    if (call.promoted == DType::Bool && std::isnan(call.numbers[1])) return "a bool has no power of a bool tensor";
    return !is_floating(call.promoted) && call.numbers[1] < 0 ? "an integer has no negative integer power" : nullptr;
  }
  static Edges edges(double base, double /*exponent*/) { return Curved::edges(base); }
};

struct Maximum {
  static constexpr Spec spec{"maximum(Tensor self, Operand other) like m,n m,n", Types::Any};
  SHARDSIM_SCALAR value(T a, T b) { return a > b || is_nan(a) ? a : b; }
  SHARDSIM_SCALAR gradient(int input, T g, T a, T b) {
    if (a == b) return g / 2;
    return (input == 0 ? a < b : b < a) ? T(0) : g;
  }
  static Traits traits(const Call& call) {
    return {.slopes = {1, 1},
            .keeps_max = first | second,
            .is_nonnegative = call.is_nonnegative(first) || call.is_nonnegative(second),
            .never_wraps = true};
  }
  static Edges edges(double a, double b) { return {under(a, b)}; }
};

struct Minimum {
  static constexpr Spec spec{"minimum(Tensor self, Operand other) like m,n m,n", Types::Any};
  SHARDSIM_SCALAR value(T a, T b) { return a < b || is_nan(a) ? a : b; }
  SHARDSIM_SCALAR gradient(int input, T g, T a, T b) { return Maximum::gradient(input, g, b, a); }
  static Traits traits(const Call& call) {
    return {.slopes = {1, 1},
            .keeps_min = first | second,
            .is_nonnegative = call.is_nonnegative(first | second),
            .never_wraps = true};
  }
  static Edges edges(double a, double b) { return {over(a, b)}; }
};

struct Clamp {
  static constexpr Spec spec{"clamp(Tensor self, Operand min=-inf, Operand max=inf) like min=-1.0 max=1.0",
                             Types::Numeric};
  SHARDSIM_SCALAR value(T x, T low, T high) { return Minimum::value(Maximum::value(x, low), high); }
  SHARDSIM_SCALAR gradient(int input, T g, T x, T low, T high) {
    if (low == high && x <= low) return input == (x == low ? 0 : 1) ? g : T(0);
    if (high <= low) return input == 2 ? g : T(0);
    if (input == 2) return Minimum::gradient(1, g, x, high);
    return input == 1 ? Maximum::gradient(1, g, x, low)
                      : Minimum::gradient(0, Maximum::gradient(0, g, x, low), x, high);
  }
  static Traits traits(const Call& call) {
    // Only a proof knows an operand to be finite, so propagation is not offered these two.
    const bool is_proving = call.is_finite(first);
    return {.slopes = {1, 1, 1},
            .keeps_max = is_proving ? first | second : 0,
            .keeps_min = is_proving ? first | third : 0,
            .is_nonnegative = call.is_nonnegative(first | third) || call.is_nonnegative(second | third),
            .never_wraps = true};
  }
  static Edges edges(double x, double low, double high) { return {under(x, low), over(x, high)}; }
};

/// A bound that is a tensor shares the gradient at a tie. One that is a number stops it.
struct ClampByNumbers : Clamp {
  static constexpr Spec spec{Clamp::spec.signature, Types::Numeric, by_numbers};
  SHARDSIM_SCALAR gradient(T g, T x, T low, T high) { return x > low && x < high ? g : T(0); }
};

struct Eq {
  static constexpr Spec spec{"eq(Tensor self, Operand other) like m,n m,n", Types::Predicate};
  SHARDSIM_SCALAR value(T a, T b) { return a == b; }
  static Edges edges(double a, double b) { return {equal(a, b)}; }
};

struct Ne {
  static constexpr Spec spec{"ne(Tensor self, Operand other) like m,n m,n", Types::Predicate};
  SHARDSIM_SCALAR value(T a, T b) { return a != b; }
  static Edges edges(double a, double b) { return {equal(a, b)}; }
};

struct Lt : Ordering<-1> {
  static constexpr Spec spec{"lt(Tensor self, Operand other) like m,n m,n", Types::Predicate};
  SHARDSIM_SCALAR value(T a, T b) { return a < b; }
  static Edges edges(double a, double b) { return {under(a, b)}; }
};

struct Le : Ordering<-1> {
  static constexpr Spec spec{"le(Tensor self, Operand other) like m,n m,n", Types::Predicate};
  SHARDSIM_SCALAR value(T a, T b) { return a <= b; }
  static Edges edges(double a, double b) { return {over(a, b)}; }
};

struct Gt : Ordering<1> {
  static constexpr Spec spec{"gt(Tensor self, Operand other) like m,n m,n", Types::Predicate};
  SHARDSIM_SCALAR value(T a, T b) { return a > b; }
  static Edges edges(double a, double b) { return {over(a, b)}; }
};

struct Ge : Ordering<1> {
  static constexpr Spec spec{"ge(Tensor self, Operand other) like m,n m,n", Types::Predicate};
  SHARDSIM_SCALAR value(T a, T b) { return a >= b; }
  static Edges edges(double a, double b) { return {under(a, b)}; }
};

/// A join of truth values, which rises with an operand that is never negative.
struct Connective {
  static Traits traits(const Call& call) {
    return {.slopes = {call.is_nonnegative(first) ? 1 : 0, call.is_nonnegative(second) ? 1 : 0}, .never_wraps = true};
  }
};

struct LogicalAnd : Connective {
  static constexpr Spec spec{
      "logical_and(Tensor self, Operand other) like {shape:[m,n],dtype:bool} {shape:[m,n],dtype:bool}",
      Types::Predicate};
  SHARDSIM_SCALAR value(T a, T b) { return a != 0 && b != 0; }
  static Edges edges(double a, double b) { return {logic(value(a, b) != 0)}; }
};

struct LogicalOr : Connective {
  static constexpr Spec spec{
      "logical_or(Tensor self, Operand other) like {shape:[m,n],dtype:bool} {shape:[m,n],dtype:bool}",
      Types::Predicate};
  SHARDSIM_SCALAR value(T a, T b) { return a != 0 || b != 0; }
  static Edges edges(double a, double b) { return {logic(value(a, b) != 0)}; }
};

struct Where {
  static constexpr Spec spec{
      "where(Mask condition, Operand self|input, Operand other) like {shape:[m,n],dtype:bool} m,n m,n", Types::Any};
  SHARDSIM_SCALAR value(T condition, T a, T b) { return condition != 0 ? a : b; }
  SHARDSIM_SCALAR gradient(int input, T g, T condition, T /*a*/, T /*b*/) {
    return (condition != 0) == (input == 1) ? g : T(0);
  }
  static Traits traits(const Call& /*call*/) {
    return {.linear = {second | third},
            .slopes = {0, 1, 1},
            .keeps_max = second | third,
            .keeps_min = second | third,
            .selects = second | third};
  }
};

struct MaskedFill {
  static constexpr Spec spec{
      "masked_fill(Tensor self, Mask mask, Fill value) like m,n {shape:[m,n],dtype:bool} value=-1.0", Types::Any};
  SHARDSIM_SCALAR value(T x, T mask, T fill) { return mask != 0 ? fill : x; }
  SHARDSIM_SCALAR gradient(int input, T g, T /*x*/, T mask, T /*fill*/) {
    return (mask != 0) == (input == 2) ? g : T(0);
  }
  static Traits traits(const Call& /*call*/) {
    return {.linear = {first | third},
            .slopes = {1, 0, 1},
            .keeps_max = first | third,
            .keeps_min = first | third,
            .selects = first | third};
  }
};

struct Lerp {
  static constexpr Spec spec{"lerp(Tensor self, Tensor end, Operand weight) like m,n m,n weight=0.25", Types::Floating};
  SHARDSIM_SCALAR value(T a, T b, T weight) {
    return std::fabs(weight) < T(0.5) ? a + weight * (b - a) : b - (b - a) * (1 - weight);
  }
  SHARDSIM_SCALAR gradient(int input, T g, T a, T b, T weight) {
    if (input == 2) return g * (b - a);
    return g * (input == 0 ? 1 - weight : weight);
  }
  static Traits traits(const Call& call) {
    const double weight = call.is_finite(first | second) ? call.numbers[2] : NAN;
    return {.linear = {first | second}, .slopes = {sign_of(1 - weight), sign_of(weight)}};
  }
  static const char* objection(const Call& call) {
    return call.dtypes[0] != call.dtypes[1] || !is_floating(call.dtypes[0])
               ? "self and end must have one floating dtype"
               : nullptr;
  }
};

struct Addcmul {
  static constexpr Spec spec{"addcmul(Tensor self, Tensor tensor1, Tensor tensor2, Scalar value=1)", Types::Numeric};
  SHARDSIM_SCALAR value(T x, T a, T b, T scale) { return plus(x, times(times(scale, a), b)); }
  SHARDSIM_SCALAR gradient(int input, T g, T /*x*/, T a, T b, T scale) {
    if (input == 0) return g;
    return g * scale * (input == 1 ? b : a);
  }
  static Traits traits(const Call& /*call*/) { return {.linear = {first | second, first | third}, .slopes = {1}}; }
};

struct Addcdiv {
  static constexpr Spec spec{"addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, Scalar value=1)", Types::Floating};
  SHARDSIM_SCALAR value(T x, T a, T b, T scale) { return x + scale * a / b; }
  SHARDSIM_SCALAR gradient(int input, T g, T /*x*/, T a, T b, T scale) {
    return input == 0 ? g : Div::gradient(input - 1, g * scale, a, b);
  }
  static Traits traits(const Call& /*call*/) { return {.linear = {first | second}, .slopes = {1}, .has_gaps = true}; }
  static const char* objection(const Call& call) {
    return is_floating(call.dtypes[1]) || is_floating(call.dtypes[2]) ? nullptr : "it does not divide integers";
  }
  static Edges edges(double /*x*/, double /*a*/, double b, double /*scale*/) { return {bend(b, 0)}; }
};

/// The derivative of a finite p-norm by one of its elements.
struct NormSlope {
  static constexpr Spec spec{"_norm_slope(Tensor self, Tensor norm, Scalar ord)", Types::Floating};
  SHARDSIM_SCALAR value(T x, T norm, T order) {
    if (x == 0 || norm == 0) return 0;
    return order == 2 ? x / norm : Sign::value(x) * std::pow(std::fabs(x) / norm, order - 1);
  }
  static Traits traits(const Call& /*call*/) { return {.has_gaps = true}; }
};

using Nary = List<Add, Sub, Mul, Div, Remainder, DivTrunc, DivFloor, Pow, Maximum, Minimum, Clamp, ClampByNumbers, Eq,
                  Ne, Lt, Le, Gt, Ge, LogicalAnd, LogicalOr, Where, MaskedFill, Lerp, Addcmul, Addcdiv, NormSlope>;

}  // namespace shardsim::internal::functors
