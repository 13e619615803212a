#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/base/dtype.hpp"
#include "core/base/half.hpp"

/// Begins a function of a compute type T (float, double or int64_t) that returns a T.
#define SHARDSIM_SCALAR \
  template <class T>    \
  SHARDSIM_HOST_DEVICE static T

// A functor is the whole declaration of a pointwise op. nvcc compiles these headers too. It has:
//   spec                              its signature, whose operands and numbers are `value`'s parameters, in order
//   value(x...)
//   gradient(g, x...)                 optional; gradient(input, g, x...) where several operands have one
//   traits(call)                      optional: which Partials pass through it
//   edges(x...)                       optional: where it compares, clamps, rounds or bends
//   objection(call)                   optional: why PyTorch refuses the call, or null
namespace shardsim::internal::functors {

inline constexpr int most_operands = 4;

/// The dtypes that a functor takes and gives, once its operands are promoted.
enum class Types : uint8_t {
  Any,
  /// Refuses bool.
  Numeric,
  /// Refuses bool and integers.
  Floating,
  /// Refuses floats.
  Integral,
  /// Turns bool and integers into float32.
  ToFloating,
  /// Gives bool.
  Predicate,
};

/// The variant for calls in which every operand but one is a number.
inline constexpr const char* by_numbers = "by numbers";

struct Spec {
  /// See core/ops/signature.hpp.
  const char* signature;
  Types types;
  /// Functors with one signature are one op, whose word argument picks among them. The default comes first.
  const char* variant = nullptr;
  /// An integer zero as the second operand is refused.
  bool divides = false;
};

/// A set of operands, one bit each.
using OperandSet = unsigned;
inline constexpr OperandSet first = 1, second = 2, third = 4;

/// What is known of a call before its data.
struct Call {
  bool is_nonnegative(OperandSet set) const { return (nonnegative & set) == set; }
  bool is_finite(OperandSet set) const { return (finite & set) == set; }

  DType promoted;
  std::array<DType, most_operands> dtypes;
  /// NaN for a tensor, so that every comparison with it is false.
  std::array<double, most_operands> numbers;
  /// What a proof has shown of the operands. Propagation knows neither.
  OperandSet nonnegative = 0;
  OperandSet finite = 0;
};

/// The lemmas about a functor, from which its rules are derived and proved. tests/core/proof checks each.
struct Traits {
  /// Sets of operands in which it is jointly linear while the others stay fixed.
  std::array<OperandSet, 2> linear{};
  /// For each operand: 1 if the result never falls as it grows, -1 if it never rises.
  std::array<int, most_operands> slopes{};
  /// Operands in which it commutes with an elementwise max, min or product taken of all of them at once.
  OperandSet keeps_max = 0;
  OperandSet keeps_min = 0;
  OperandSet keeps_product = 0;
  /// Its result is one of these operands, and the others say which.
  OperandSet selects = 0;
  /// For each operand: 1 if scaling it scales the result, -1 if it divides the result.
  std::array<int, most_operands> degrees{};
  /// If it is positive, the result is the first operand to this power, where that operand is not negative.
  double power = 0;
  bool is_nonnegative = false;
  /// Whether finite operands may give NaN or a pole.
  bool has_gaps = false;
  /// Whether the slopes and the sign hold for integers too, as no result is out of their range.
  bool never_wraps = false;
};

/// A place where a functor's formula changes: where `subject` meets `bound`. The rule validator steers values there.
struct Edge {
  enum class Kind : uint8_t {
    None,
    /// These say what the formula asks of the subject. Both answers have to be seen.
    Over,
    Under,
    Equal,
    /// The subject is a truth value made of others, so it does not show how near the other answer is.
    Logic,
    /// Nothing is asked, but a smooth function turns there.
    Bend,
  };

  Kind kind = Kind::None;
  double subject = 0;
  double bound = 0;
};
using Edges = std::array<Edge, 2>;

inline Edge over(double subject, double bound) { return {Edge::Kind::Over, subject, bound}; }
inline Edge under(double subject, double bound) { return {Edge::Kind::Under, subject, bound}; }
inline Edge equal(double subject, double bound) { return {Edge::Kind::Equal, subject, bound}; }
inline Edge logic(bool answer) { return {Edge::Kind::Logic, answer ? 1.0 : 0.0, 0.5}; }
inline Edge bend(double subject, double bound) { return {Edge::Kind::Bend, subject, bound}; }
/// Of a rounding to whole numbers, whose steps are all alike: those nearest to zero stand for the rest.
inline Edges steps(double x) { return {under(std::fabs(x), 1), bend(x, 0.5)}; }

/// A smooth function that is all but constant or straight for operands far smaller, or far larger, than 1.
struct Curved {
  static Edges edges(double x) { return {bend(x, 0), bend(std::fabs(x), 1)}; }
};

inline int sign_of(double number) { return static_cast<int>(number > 0) - static_cast<int>(number < 0); }

/// It never falls, and keeps zero.
struct Increasing {
  static Traits traits(const Call& call) {
    return {.slopes = {1}, .is_nonnegative = call.is_nonnegative(first), .never_wraps = true};
  }
};

struct IncreasingAndPositive {
  static Traits traits(const Call& /*call*/) { return {.slopes = {1}, .is_nonnegative = true}; }
};

/// A power of the operand's size.
template <int exponent>
struct EvenPower {
  static Traits traits(const Call& call) {
    const int slope = call.is_nonnegative(first) ? 1 : 0;
    return {.slopes = {slope}, .keeps_product = first, .power = exponent, .is_nonnegative = true};
  }
};

/// A rising function whose domain has a lower end. The least piece is inside it if the whole is, but no other need be.
inline Traits rising_from_an_end(const Call& call, bool has_value_at_zero) {
  const bool is_inside = call.is_nonnegative(first);
  return {.slopes = {is_inside ? 1 : 0},
          .keeps_min = first,
          .is_nonnegative = is_inside && has_value_at_zero,
          .has_gaps = !is_inside || !has_value_at_zero};
}

/// A truth value that rises with one operand and falls with the other.
template <int slope>
struct Ordering {
  static Traits traits(const Call& /*call*/) { return {.slopes = {slope, -slope}, .never_wraps = true}; }
};

/// Flat wherever it has a derivative.
struct Stepwise {
  SHARDSIM_SCALAR gradient(T /*g*/, T /*x*/) { return 0; }
};

/// Integers wrap.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
SHARDSIM_HOST_DEVICE T plus(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}
template <class T>
SHARDSIM_HOST_DEVICE T times(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}
template <class T>
SHARDSIM_HOST_DEVICE T negated(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}
template <class T>
SHARDSIM_HOST_DEVICE bool is_nan(T x) {
  if constexpr (std::is_integral_v<T>) {
    return false;
  } else {
    return std::isnan(x);
  }
}

template <class... Members>
struct List {};

template <class... Values>
constexpr int count_parameters(float (* /*function*/)(Values...)) {
  return sizeof...(Values);
}

template <class F>
inline constexpr int arity = count_parameters(&F::template value<float>);
template <class F>
inline constexpr bool has_gradient = requires { &F::template gradient<float>; };
template <class F>
inline constexpr bool takes_integers = F::spec.types != Types::Floating && F::spec.types != Types::ToFloating;

/// The gradient of operand `input`, whichever form the functor gives it in.
template <class F, class T, class... Rest>
SHARDSIM_HOST_DEVICE T gradient_of([[maybe_unused]] int input, T g, Rest... operands) {
  if constexpr (requires { F::gradient(g, operands...); }) {
    return F::gradient(g, operands...);
  } else {
    return F::gradient(input, g, operands...);
  }
}

}  // namespace shardsim::internal::functors
