#pragma once

#include <cmath>

#include "core/formula/formula.hpp"
#include "core/tensor/functors/functor.hpp"

namespace shardsim::internal::proof {

/// What is known of a tensor's elements, on one device and on every rank alike.
struct ElementBounds {
  static ElementBounds exactly(double value);

  bool is(double value) const { return low == value && high == value && !has_gaps; }
  bool is_constant() const { return is(low); }
  bool is_nonnegative() const { return low >= 0; }
  bool has_infinities() const { return has_minus_infinity || has_plus_infinity; }
  bool is_finite() const { return !has_gaps && !has_infinities(); }

  /// Inclusive. They say nothing of a NaN.
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  /// Infinities that come from an argument, such as the fill of a mask.
  bool has_minus_infinity = false;
  bool has_plus_infinity = false;
  /// Whether an element may be NaN or a pole.
  bool has_gaps = false;
  /// The dimensions along which its elements may differ, one bit each.
  uint32_t varies = ~0U;
};

/// A Map, as its functor sees it.
struct MapLemmas {
  functors::Traits traits;
  /// Of each operand, once it is converted.
  std::array<ElementBounds, functors::most_operands> operands;
  /// Whether all its operands but one are constants, and it gives zero where that one is zero.
  bool keeps_zero = false;
};

/// By equation.
struct FormulaBounds {
  std::vector<ElementBounds> elements;
  std::vector<MapLemmas> lemmas;
};

/// `operands` has the bounds of each. Without `folds_constants`, no result is known to be constant.
FormulaBounds bounds_of(const formula::Formula& formula, std::vector<ElementBounds> operands, bool folds_constants);

/// Of the `number` that a Move or a Lookup gives where it reads nothing.
ElementBounds bounds_of_fill(const formula::Equation& equation);

/// Whether converting keeps every value but for rounding.
inline bool holds_all_of(DType to, DType from) { return is_floating(to) || promote(from, to) == to; }

}  // namespace shardsim::internal::proof
