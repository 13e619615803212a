#include "tests/support/formula_evaluation.hpp"

#include <numeric>

#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "core/tensor/pointwise.hpp"

namespace shardsim::internal {
namespace {

using formula::Equation;
using formula::Folding;
using formula::Subscript;

DType evaluated_dtype(DType dtype) { return is_floating(dtype) ? DType::Float64 : dtype; }

Scalar scalar_as(Scalar value, DType dtype) { return full({}, value, evaluated_dtype(dtype), serial_host()).at(0); }

bool sorts_below(Scalar a, Scalar b) {
  if (!is_floating(a.dtype())) return a.integer() < b.integer();
  return a.real() < b.real() || (std::isnan(b.real()) && !std::isnan(a.real()));
}

class EquationEvaluation {
 public:
  EquationEvaluation(const formula::Formula& formula, const Equation& equation, const Tensors& earlier)
      : formula_(formula), equation_(equation), earlier_(earlier) {
    for (const formula::Extent& extent : equation.extents) {
      if (!extent.is_fixed() || extent.number() < 0) throw std::logic_error("an extent is no size");
      (free_.size() < equation.ndim ? free_ : bound_).push_back(extent.number());
    }
    for (const formula::Read& read : equation.reads) check_sizes(read);
  }

  Tensor result() const {
    Tensor tensor = Tensor::empty(free_, evaluated_dtype(equation_.dtype), serial_host());
    for (int64_t i = 0; i < tensor.numel() && equation_.kind != Equation::Kind::Requirement; ++i) {
      tensor.set(i, scalar_as(element(unravel(i, free_), i), equation_.dtype));
    }
    return tensor;
  }

 private:
  /// The prover takes a plain read to cover its dimension exactly.
  void check_sizes(const formula::Read& read) const {
    for (int d = 0; d < std::ssize(read.subscripts); ++d) {
      const Subscript& subscript = read.subscripts[d];
      const int64_t size = earlier_[read.source].shape()[d];
      if (subscript.kind == Subscript::Kind::Plain ? equation_.extents[subscript.index] != size
                                                   : subscript.kind == Subscript::Kind::First && size != 1) {
        throw std::logic_error("a dimension is read by an index of another extent");
      }
    }
  }

  /// Nothing, outside the tensor.
  std::optional<Scalar> read_at(size_t which, const Dims& indices) const {
    const formula::Read& read = equation_.reads[which];
    const Tensor& source = earlier_[read.source];
    int64_t flat = 0;
    for (int d = 0; d < source.ndim(); ++d) {
      const Subscript& subscript = read.subscripts[d];
      int64_t position = subscript.index < 0 ? 0 : indices[subscript.index];
      if (subscript.arithmetic) position = subscript.arithmetic->position(position, source.shape()[d]);
      if (subscript.inner >= 0) position += indices[subscript.inner] * subscript.arithmetic->inner_step;
      if (subscript.kind == Subscript::Kind::LookedUp) position = read_at(1, indices).value().integer();
      if (position < 0 || position >= source.shape()[d]) return std::nullopt;
      flat = flat * source.shape()[d] + position;
    }
    return source.at(flat);
  }

  Dims with_bound(Dims indices, int64_t term) const {
    for (const int64_t index : unravel(term, bound_)) indices.push_back(index);
    return indices;
  }

  Scalar mapped(const Dims& indices) const {
    if (equation_.functor == functor_id<functors::Copy>) return read_at(0, indices).value();
    std::array<Tensor, functors::most_operands> tensors;
    std::array<Input, functors::most_operands> inputs;
    for (size_t i = 0; i < equation_.reads.size(); ++i) {
      const Scalar value = read_at(i, indices).value();
      const Equation& source = formula_.equations[equation_.reads[i].source];
      if (source.kind == Equation::Kind::Constant && source.reads.empty()) {
        inputs[i] = *source.number;
        inputs[i].promotes = is_floating(equation_.compute);
        continue;
      }
      // A comparison rounds a number to its tensor's dtype.
      const DType dtype = equation_.dtype == DType::Bool ? equation_.compute : evaluated_dtype(equation_.compute);
      inputs[i] = tensors[i] = full({}, value, dtype, serial_host());
    }
    return apply_functor(equation_.functor, {inputs.data(), equation_.reads.size()}).at(0);
  }

  Scalar folded(const Dims& indices) const {
    std::vector<Scalar> terms(product(bound_));
    for (int64_t i = 0; i < std::ssize(terms); ++i) terms[i] = read_at(0, with_bound(indices, i)).value();
    if (terms.empty() && equation_.needs_elements) throw std::logic_error("a fold has no elements");
    const Folding folding = equation_.folding;
    if (folding == Folding::Sum || folding == Folding::Product || folding == Folding::Norm) return accumulated(terms);
    const bool is_max = folding == Folding::Max || folding == Folding::ArgMax;
    if (terms.empty()) return equation_.dtype == DType::Bool ? Scalar(!is_max) : Scalar(is_max ? -HUGE_VAL : HUGE_VAL);
    auto best = std::ranges::find_if(terms, [](Scalar term) { return std::isnan(term.real()); });
    if (best == terms.end())
      best = is_max ? std::ranges::max_element(terms, sorts_below) : std::ranges::min_element(terms, sorts_below);
    return folding == Folding::Max || folding == Folding::Min ? *best : Scalar(best - terms.begin());
  }

  Scalar accumulated(const std::vector<Scalar>& terms) const {
    const bool multiplies = equation_.folding == Folding::Product;
    double real = multiplies ? 1 : 0;
    int64_t integer = multiplies ? 1 : 0;
    for (const Scalar& term : terms) {
      const double value = equation_.number ? std::pow(std::abs(term.real()), equation_.number->real()) : term.real();
      real = multiplies ? real * value : real + value;
      integer = multiplies ? functors::times(integer, term.integer()) : functors::plus(integer, term.integer());
    }
    if (equation_.number) return std::pow(real, 1 / equation_.number->real());
    return is_floating(equation_.dtype) ? Scalar(real) : Scalar(integer);
  }

  Scalar moved(const Dims& indices) const {
    for (int64_t row = 0; row < product(bound_); ++row) {
      const Dims at = with_bound(indices, row);
      if (equation_.reads.size() > 2 && read_at(2, at) != read_at(1, at)) continue;
      if (const std::optional<Scalar> value = read_at(0, at)) return *value;
    }
    return equation_.number.value();
  }

  Scalar joined(Dims indices) const {
    for (size_t part = 0;; ++part) {
      if (const std::optional<Scalar> value = read_at(part, indices)) return *value;
      indices[equation_.dim] -= earlier_[equation_.reads.at(part).source].shape()[equation_.dim];
    }
  }

  Scalar in_order(const Dims& indices) const {
    std::vector<int64_t> order(free_[equation_.dim]);
    std::iota(order.begin(), order.end(), 0);
    const auto value_at = [&](int64_t position) {
      Dims at = indices;
      at[equation_.dim] = position;
      return read_at(0, at).value();
    };
    const bool descends = equation_.number->integer() != 0;
    std::ranges::stable_sort(
        order, [&](Scalar a, Scalar b) { return descends ? sorts_below(b, a) : sorts_below(a, b); }, value_at);
    return order[indices[equation_.dim]];
  }

  Scalar element(const Dims& indices, int64_t flat) const {
    switch (equation_.kind) {
      case Equation::Kind::Position:
        return indices[0];
      case Equation::Kind::Count:
        return product(bound_);
      case Equation::Kind::Map:
        return mapped(indices);
      case Equation::Kind::Fold:
        return folded(indices);
      case Equation::Kind::Move:
      case Equation::Kind::Lookup:
        return moved(indices);
      case Equation::Kind::Join:
        return joined(indices);
      case Equation::Kind::Reshape:
        return earlier_[equation_.reads[0].source].at(flat);
      case Equation::Kind::Order:
        return in_order(indices);
      default:
        return equation_.number.value();
    }
  }

  const formula::Formula& formula_;
  const Equation& equation_;
  const Tensors& earlier_;
  Dims free_;
  Dims bound_;
};

}  // namespace

Tensors evaluate(const formula::Formula& formula, const Tensors& operands) {
  Tensors values;
  for (const Equation& equation : formula.equations) {
    const bool is_operand = equation.kind == Equation::Kind::Operand;
    values.push_back(is_operand ? cast(operands[values.size()], evaluated_dtype(equation.dtype))
                                : EquationEvaluation(formula, equation, values).result());
  }
  Tensors outputs;
  for (const int output : formula.outputs) outputs.push_back(values[output]);
  return outputs;
}

}  // namespace shardsim::internal
