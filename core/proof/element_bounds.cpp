#include "core/proof/element_bounds.hpp"

#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "core/tensor/pointwise.hpp"

namespace shardsim::internal::proof {
namespace {

using formula::Equation;
using formula::Folding;
using functors::OperandSet;

ElementBounds any_value_of(DType dtype) { return dtype == DType::Bool ? ElementBounds{0, 1} : ElementBounds{}; }

/// Past 2^53, a double may stand for several integers.
bool is_exact_in(DType dtype, double value) {
  const DTypeFacts& facts = facts_of(dtype);
  return is_floating(dtype) ||
         (std::trunc(value) == value && std::abs(value) < 0x1p53 && value >= static_cast<double>(facts.lowest) &&
          value <= static_cast<double>(facts.highest));
}

ElementBounds bounds_of_number(double value, DType dtype) {
  ElementBounds bounds = is_exact_in(dtype, value) ? ElementBounds::exactly(value) : any_value_of(dtype);
  bounds.varies = 0;
  return bounds;
}

ElementBounds after_conversion(const ElementBounds& bounds, DType from, DType to) {
  if (bounds.is_constant()) return bounds_of_number(bounds.low, to);
  ElementBounds result = holds_all_of(to, from) ? bounds : any_value_of(to);
  result.varies = bounds.varies;
  return result;
}

ElementBounds either(const ElementBounds& a, const ElementBounds& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.has_minus_infinity || b.has_minus_infinity,
          a.has_plus_infinity || b.has_plus_infinity, a.has_gaps || b.has_gaps};
}

class MapBounds {
 public:
  MapBounds(const Equation& equation, const MapLemmas& lemmas)
      : equation_(equation), traits_(lemmas.traits), operands_(lemmas.operands.data(), equation.reads.size()) {}

  ElementBounds find(bool folds_constants) const {
    if (traits_.selects != 0) return of_selection();
    ElementBounds result = any_value_of(equation_.dtype);
    if (is_floating(equation_.dtype)) {
      result.has_gaps = traits_.has_gaps || std::ranges::any_of(operands_, &ElementBounds::has_gaps);
      if (std::ranges::any_of(operands_, &ElementBounds::has_infinities)) follow_infinities(result);
    }
    if (traits_.is_nonnegative && (is_floating(equation_.dtype) || traits_.never_wraps)) result.low = 0;
    const std::optional<double> constant = folds_constants ? constant_value(result) : std::nullopt;
    return constant && std::isfinite(*constant) ? bounds_of_number(*constant, equation_.dtype) : result;
  }

  bool keeps_zero() const {
    if (std::ranges::count(operands_, false, &ElementBounds::is_constant) != 1) return false;
    Values values{};
    std::ranges::transform(operands_, values.begin(),
                           [](const ElementBounds& one) { return one.is_constant() ? one.low : 0; });
    return value_at(values) == 0;
  }

 private:
  using Values = std::array<double, functors::most_operands>;

  ElementBounds of_selection() const {
    std::optional<ElementBounds> result;
    for (size_t i = 0; i < operands_.size(); ++i) {
      if ((traits_.selects >> i & 1U) != 0) result = result ? either(*result, operands_[i]) : operands_[i];
    }
    return *result;
  }

  /// NaN where the call is refused.
  double value_at(const Values& values) const {
    const DType dtype = is_floating(equation_.compute) ? DType::Float64 : equation_.compute;
    std::array<Tensor, functors::most_operands> tensors;
    std::array<Input, functors::most_operands> inputs;
    for (size_t i = 0; i < operands_.size(); ++i) inputs[i] = tensors[i] = full({}, values[i], dtype, serial_host());
    try {
      return apply_functor(equation_.functor, {inputs.data(), operands_.size()}).at(0).real();
    } catch (const Refusal&) {
      return NAN;
    }
  }

  /// Arithmetic on short fractions is exact. Anything else may only have rounded to a zero or a one.
  bool is_unrounded(const Values& values, double result) const {
    const auto is_short = [](double value) { return std::abs(value) <= 0x1p12 && std::fmod(value, 0x1p-12) == 0; };
    const functors::Types types = functor_table()[equation_.functor].spec.types;
    return types != functors::Types::Floating && types != functors::Types::ToFloating &&
           equation_.functor != functor_id<functors::Pow> && equation_.functor != functor_id<functors::Round> &&
           std::ranges::all_of(values, is_short) && is_short(result);
  }

  std::optional<double> constant_value(const ElementBounds& result) const {
    if (std::ranges::all_of(operands_, &ElementBounds::is_constant)) {
      Values values{};
      std::ranges::transform(operands_, values.begin(), &ElementBounds::low);
      const double value = value_at(values);
      if (!is_floating(equation_.dtype) || is_unrounded(values, value)) return value;
    }
    const bool is_equality =
        equation_.functor == functor_id<functors::Eq> || equation_.functor == functor_id<functors::Ne>;
    if (is_equality && (operands_[0].low > operands_[1].high || operands_[0].high < operands_[1].low) &&
        !is_floating(equation_.compute)) {
      return equation_.functor == functor_id<functors::Ne> ? 1 : 0;
    }
    const auto is_zero = [&](OperandSet set) {
      for (size_t i = 0; i < operands_.size(); ++i) {
        if ((set >> i & 1U) != 0 && !operands_[i].is(0)) return false;
      }
      return set != 0;
    };
    if (result.is_finite() && std::ranges::any_of(traits_.linear, is_zero)) return 0;
    return std::nullopt;
  }

  /// What a functor makes of an infinity depends on its other operands only by their signs, and whether they pass 1.
  void follow_infinities(ElementBounds& result, size_t operand = 0, Values values = {}, bool has_one = false) const {
    if (operand == operands_.size()) {
      const double value = has_one ? value_at(values) : 0;
      result.has_gaps = result.has_gaps || std::isnan(value);
      result.has_minus_infinity = result.has_minus_infinity || value == -HUGE_VAL;
      result.has_plus_infinity = result.has_plus_infinity || value == HUGE_VAL;
      return;
    }
    const ElementBounds& bounds = operands_[operand];
    const auto go_on_with = [&](double value) {
      values[operand] = value;
      follow_infinities(result, operand + 1, values, has_one || std::isinf(value));
    };
    if (bounds.is_constant()) return go_on_with(bounds.low);
    for (const double value : {-3.0, -0.5, 0.0, 0.5, 1.0, 3.0}) go_on_with(value);
    if (bounds.has_minus_infinity) go_on_with(-HUGE_VAL);
    if (bounds.has_plus_infinity) go_on_with(HUGE_VAL);
  }

  const Equation& equation_;
  const functors::Traits& traits_;
  std::span<const ElementBounds> operands_;
};

MapLemmas lemmas_of(const formula::Formula& formula, const Equation& equation,
                    const std::vector<ElementBounds>& elements) {
  MapLemmas lemmas;
  functors::Call call{equation.compute};
  for (size_t i = 0; i < equation.reads.size(); ++i) {
    const int source = equation.reads[i].source;
    call.dtypes[i] = formula.equations[source].dtype;
    const ElementBounds& bounds = lemmas.operands[i] =
        after_conversion(elements[source], call.dtypes[i], equation.compute);
    call.numbers[i] = bounds.is_constant() ? bounds.low : NAN;
    if (bounds.is_nonnegative()) call.nonnegative |= 1U << i;
    if (bounds.is_finite()) call.finite |= 1U << i;
  }
  if (const auto traits = functor_table()[equation.functor].traits) lemmas.traits = traits(call);
  return lemmas;
}

ElementBounds bounds_of_fold(const Equation& equation, const ElementBounds& terms) {
  const bool is_float = is_floating(equation.dtype);
  ElementBounds result = terms;
  if (equation.folding == Folding::ArgMax || equation.folding == Folding::ArgMin) return {0};
  if (equation.folding == Folding::Max || equation.folding == Folding::Min) {
    const double identity = equation.folding == Folding::Max ? -HUGE_VAL : HUGE_VAL;
    if (equation.needs_elements) return terms;
    return either(terms, is_float ? ElementBounds::exactly(identity) : any_value_of(equation.dtype));
  }
  if (equation.folding == Folding::Sum && terms.is(0)) return terms;
  if (!is_float) return any_value_of(equation.dtype);
  result.low = (terms.is_nonnegative() || equation.folding == Folding::Norm) ? 0 : -HUGE_VAL;
  result.high = HUGE_VAL;
  if (equation.folding == Folding::Sum) {
    result.has_gaps = terms.has_gaps || (terms.has_minus_infinity && terms.has_plus_infinity);
  } else if (terms.has_infinities()) {
    result.has_gaps = result.has_minus_infinity = result.has_plus_infinity = true;
  }
  result.has_gaps = result.has_gaps || equation.needs_elements;
  return result;
}

uint32_t varying_dims(const Equation& equation, const std::vector<ElementBounds>& elements) {
  if (equation.kind == Equation::Kind::Position) return 1;
  if (equation.kind == Equation::Kind::Count) return 0;
  uint32_t varies = 0;
  for (const formula::Read& read : equation.reads) {
    for (size_t d = 0; d < read.subscripts.size(); ++d) {
      const formula::Subscript& subscript = read.subscripts[d];
      if (subscript.kind == formula::Subscript::Kind::First) continue;
      if (subscript.kind != formula::Subscript::Kind::Plain) return ~0U;
      varies |= (elements[read.source].varies >> d & 1U) << static_cast<unsigned>(subscript.index);
    }
  }
  return varies & ((1U << static_cast<unsigned>(equation.ndim)) - 1);
}

ElementBounds bounds_of_moved(const Equation& equation, const std::vector<ElementBounds>& elements) {
  ElementBounds result = elements[equation.reads[0].source];
  for (const formula::Read& read : equation.reads) {
    if (equation.kind == Equation::Kind::Join) result = either(result, elements[read.source]);
  }
  return equation.number ? either(result, bounds_of_fill(equation)) : result;
}

}  // namespace

ElementBounds ElementBounds::exactly(double value) {
  if (std::isnan(value)) return {.has_gaps = true};
  return {value, value, value == -HUGE_VAL, value == HUGE_VAL, false, 0};
}

ElementBounds bounds_of_fill(const Equation& equation) {
  return bounds_of_number(equation.number->real(), equation.dtype);
}

FormulaBounds bounds_of(const formula::Formula& formula, std::vector<ElementBounds> operands, bool folds_constants) {
  FormulaBounds all{std::move(operands), std::vector<MapLemmas>(formula.equations.size())};
  std::vector<ElementBounds>& elements = all.elements;
  elements.reserve(formula.equations.size());
  for (size_t id = elements.size(); id < formula.equations.size(); ++id) {
    const Equation& equation = formula.equations[id];
    ElementBounds bounds;
    switch (equation.kind) {
      case Equation::Kind::Constant:
        elements.push_back(bounds_of_fill(equation));
        continue;
      case Equation::Kind::Map:
        all.lemmas[id] = lemmas_of(formula, equation, elements);
        bounds = MapBounds(equation, all.lemmas[id]).find(folds_constants);
        all.lemmas[id].keeps_zero = folds_constants && MapBounds(equation, all.lemmas[id]).keeps_zero();
        break;
      case Equation::Kind::Fold:
        bounds = bounds_of_fold(equation, elements[equation.reads[0].source]);
        break;
      case Equation::Kind::Move:
      case Equation::Kind::Lookup:
      case Equation::Kind::Join:
      case Equation::Kind::Reshape:
        bounds = bounds_of_moved(equation, elements);
        break;
      case Equation::Kind::Position:
      case Equation::Kind::Count:
      case Equation::Kind::Order:
        bounds.low = 0;
        break;
      case Equation::Kind::Operand:
      case Equation::Kind::Requirement:
        break;
    }
    bounds.varies = bounds.is_constant() ? 0 : varying_dims(equation, elements);
    elements.push_back(bounds);
  }
  return all;
}

}  // namespace shardsim::internal::proof
