#pragma once

#include <span>
#include <string_view>

#include "core/tensor/functors/all.hpp"
#include "core/tensor/tensor.hpp"

// Runs functors on tensors, with PyTorch's broadcasting and type promotion.
namespace shardsim::internal {

/// A functor's operand: a number, or a tensor that outlives it.
struct Input {
  Input() = default;
  Input(const Tensor& value) : tensor(&value) {}
  Input(Scalar value) : number(value) {}
  Input(int value) : number(value) {}
  Input(double value) : number(value) {}

  DType dtype() const { return tensor != nullptr ? tensor->dtype() : number.dtype(); }

  const Tensor* tensor = nullptr;
  Scalar number;
  /// False for the stand-in of an absent operand.
  bool promotes = true;
};

using Inputs = std::span<const Input>;

/// A functor's declaration, as a value.
struct FunctorInfo {
  functors::Spec spec;
  int arity;
  /// The operands that take part in type promotion.
  functors::OperandSet promoting;
  bool has_gradient;
  size_t name_length;
  /// These may be null.
  functors::Traits (*traits)(const functors::Call&);
  const char* (*objection)(const functors::Call&);

  std::string_view name() const { return {spec.signature, name_length}; }
};

/// In the order of `Functors`.
std::span<const FunctorInfo> functor_table();

functors::Call describe_call(const FunctorInfo& functor, Inputs inputs);

/// At least one input is a tensor.
Tensor apply_functor(int functor, Inputs inputs);
/// The gradient of operand `input`, of that operand's shape and dtype.
Tensor apply_gradient(int functor, int input, const Tensor& output_grad, Inputs inputs);

template <class F, class... Values>
Tensor apply(const Values&... values) {
  static_assert(sizeof...(Values) == functors::arity<F>);
  const std::array<Input, sizeof...(Values)> inputs{Input(values)...};
  return apply_functor(functor_id<F>, inputs);
}

/// Writes `source`, broadcast and cast, into `target`.
void assign(const Tensor& target, const Input& source);

}  // namespace shardsim::internal
