#pragma once

#include <deque>

#include "core/formula/notation.hpp"
#include "core/ops/dimensions.hpp"
#include "core/ops/rule_set.hpp"
#include "core/ops/term.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {

/// Fills in a built-in Op from plain functions, which spares each its own std::function and the same few chores.
class Declaration {
 public:
  using Definition = Term (*)(const Terms& inputs, const Args&);
  using Test = bool (*)(const Terms& inputs, const Args&);

  explicit Declaration(Op& op) : op_(&op) {}
  Op& op() const { return *op_; }

  Declaration& forward(Tensor (*function)(Operands, const Args&));
  Declaration& forward(Tensors (*function)(Operands, const Args&));
  /// Called for each input that is wanted. The result is cast to that input's dtype.
  Declaration& gradient(Tensor (*function)(const GradientCall&, size_t input));
  /// For an op whose only differentiable input is the first.
  Declaration& gradient(Tensor (*function)(const Tensor& x, const Tensor& output_grad, const Args&));
  /// Sets both `placed_gradient` and `gradient`.
  Declaration& placed_gradient(Term (*definition)(const Term& x, const Term& output, const Term& output_grad,
                                                  const Args&));
  /// Sets `forward` and `gradient` from a definition in other ops.
  Declaration& defined_by(Definition definition);
  Declaration& decompose(Test helps, Definition definition);
  /// Sets all three.
  Declaration& defined_by(Definition definition, Test helps) {
    return defined_by(definition).decompose(helps, definition);
  }
  /// Also gives the op the rules that `derive_rules` finds, unless it has some.
  Declaration& formula(Expr (*function)(const Exprs& inputs, const Args&));
  Declaration& formula(std::function<Exprs(const FormulaCall&)> function);
  /// For an op that offers propagation other rules than those. The tests prove them from its formula.
  Declaration& rules(void (*function)(RuleSet&));
  Declaration& reduction_length(int64_t (*function)(const RuleCall&));

 private:
  Op* op_;
};

/// The built-in ops, while they are being declared. Each file NAME.cpp in builtin/ adds its own to it, in a function
/// `void declare_NAME(Catalog&)`, which the build finds by the file's name.
struct Catalog {
  /// See Signature.
  Declaration add(std::string_view signature);

  std::deque<Op> ops;
};

// What several families share.

/// An initializer list would copy it.
inline Tensors list_of(Tensor tensor) {
  Tensors list;
  list.push_back(std::move(tensor));
  return list;
}
inline Tensor zeros(const Dims& shape, const Tensor& like) {
  return full(shape, 0, like.dtype(), like.device(), like.batch());
}
/// The "dtype" argument, if it is given.
inline DType dtype_or(const Args& args, DType fallback) { return args.has("dtype") ? args.dtype("dtype") : fallback; }
/// An integer tensor cuts a scale to an integer.
inline Scalar scale_for(DType dtype, Scalar scale) { return is_floating(dtype) ? scale : Scalar(scale.integer()); }
inline Dims named_dims(Expr x, const Args& args) { return named_dims(x.outline().shape(), args); }
inline int dim_arg(Expr x, const Args& args) { return dim_arg(x.outline(), args); }
inline Expr at_least_1d(Expr x) { return x.ndim() > 0 ? x : with_unit_dim(x, 0); }
/// As a vector, for an op that needs all of it on each rank.
inline Expr whole_and_flat(Expr x) {
  require_whole(x, dims_between(0, x.ndim()));
  return merged(at_least_1d(x), 0, x.ndim());
}
/// Undoes `at_least_1d` of `model`.
inline Expr with_dims_of(Expr model, Expr x) { return model.ndim() > 0 ? x : without_unit_dims(x, {0}); }
/// Refuses a tensor that is not floating.
void require_floating(std::string_view op, const Tensor& x);
/// Whether ranks split a dimension of the first input that "dim" names.
bool named_dim_is_sharded(const Terms& inputs, const Args& args);
/// The number of elements of the first input along the dimensions that "dim" names.
int64_t named_count(const RuleCall& call);
/// The output of a reduction of `x`, or its gradient, in a shape that broadcasts against `x`.
Term realigned(const Term& reduced, const Term& x, const Args& args);

}  // namespace shardsim::internal
