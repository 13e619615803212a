#include "core/ops/declaration.hpp"

namespace shardsim::internal {
namespace {

void require_ndim(std::string_view op, const Tensor& a, const Tensor& b, int ndim) {
  if (a.ndim() != ndim || b.ndim() != ndim) {
    refuse("{} needs two {}-D tensors, not {} and {}", op, ndim, to_string(a.shape()), to_string(b.shape()));
  }
}

// A vector is a row on the left, and a column on the right.
Tensor as_left(const Tensor& a) { return a.ndim() == 1 ? unsqueeze(a, 0) : a; }
Tensor as_right(const Tensor& b) { return b.ndim() == 1 ? unsqueeze(b, 1) : b; }
Tensor transposed(const Tensor& x) { return x.ndim() < 2 ? x : transpose(x, x.ndim() - 2, x.ndim() - 1); }

/// In the compute type, so that a bias is added before the one rounding.
Tensor wide_matmul(const Tensor& a, const Tensor& b) {
  if (a.ndim() == 0 || b.ndim() == 0) {
    refuse("shapes {} and {} cannot be multiplied: one is 0-dim", to_string(a.shape()), to_string(b.shape()));
  }
  if (a.ndim() > 1 && b.ndim() > 1) return matrix_product(a, b);
  const Tensor product = matrix_product(as_left(a), as_right(b));
  Dims shape = product.shape();
  if (a.ndim() == 1) shape.erase(shape.size() - 2);
  if (b.ndim() == 1) shape.pop_back();
  return reshape(product, shape);
}

Tensor matmul(Operands in, const Args& /*args*/) { return cast(wide_matmul(in[0], in[1]), in[0].dtype()); }

Tensor as_rows(const Tensor& x) {
  return reshape(x, {count_over(x.shape(), dims_between(0, x.ndim() - 1)), x.shape().back()});
}

Tensor factor_gradient(const Tensor& a, const Tensor& b, const Tensor& output_grad, bool of_left) {
  Tensor grad = output_grad;
  if (b.ndim() == 1) grad = unsqueeze(grad, grad.ndim());
  if (a.ndim() == 1) grad = unsqueeze(grad, grad.ndim() - 1);
  const Tensor left = as_left(a);
  const Tensor right = as_right(b);
  if (of_left) return reshape(sum_to(matrix_product(grad, transposed(right)), left.shape()), a.shape());
  // One product over all rows spares a matrix for each leading position.
  if (right.ndim() == 2) return reshape(matrix_product(transposed(as_rows(left)), as_rows(grad)), b.shape());
  return sum_to(matrix_product(transposed(left), grad), b.shape());
}

Expr matmul_formula(const Exprs& in, const Args& /*args*/) {
  const std::string rows = in[0].ndim() > 1 ? "m" : "";
  const std::string columns = in[1].ndim() > 1 ? "n" : "";
  return contract(in[0], rows + "k", in[1], "k" + columns, rows + columns);
}

/// The bias broadcasts to the product, and not the other way round.
Expr with_bias(Expr product, Expr bias) {
  const Expr result = product + bias;
  require_same_shape(result, product);
  return result;
}

void check_bias(std::string_view op, const Tensor& bias, const Tensor& factor, const Tensor& product) {
  if (bias.dtype() != factor.dtype() || broadcast_shapes(product.shape(), bias.shape()) != product.shape()) {
    refuse("{} cannot add {} to a product of {} {}", op, describe(bias), name_of(factor.dtype()),
           to_string(product.shape()));
  }
}

template <class TensorOrExpr>
TensorOrExpr scaled(const TensorOrExpr& x, Scalar scale) {
  return scale.real() == 1 ? x : x * scale_for(x.dtype(), scale);
}

void require_batches(std::string_view op, const Tensor& a, const Tensor& b) {
  require_ndim(op, a, b, 3);
  if (a.shape()[0] != b.shape()[0]) {
    refuse("{} needs one batch size, not shapes {} and {}", op, to_string(a.shape()), to_string(b.shape()));
  }
}

/// Of `addmm` or `baddbmm`.
Tensor added_product(std::string_view op, Operands in, const Args& args) {
  const Tensor product = scaled(matrix_product(in[1], in[2]), args.scalar("alpha"));
  check_bias(op, in[0], in[1], product);
  // With a beta of zero, a NaN in `self` is ignored.
  return cast(args.real("beta") == 0 ? product : product + scaled(widened(in[0]), args.scalar("beta")), in[0].dtype());
}

Expr addmm_formula(const Exprs& in, const Args& args) {
  if (in[1].ndim() == 3) require_aligned(in[1], 0, in[2], 0);
  const Expr product = scaled(contract(in[1], "mk", in[2], "kn", "mn"), args.scalar("alpha"));
  return with_bias(product, scaled(in[0], args.scalar("beta")));
}

Tensor addmm_gradient(const GradientCall& call, size_t input) {
  const Tensor& grad = call.output_grads[0];
  if (input == 0) return scaled(sum_to(widened(grad), call.inputs[0].shape()), call.args.scalar("beta"));
  return scaled(factor_gradient(call.inputs[1], call.inputs[2], grad, input == 1), call.args.scalar("alpha"));
}

Tensor linear(Operands in, const Args& /*args*/) {
  if (in[0].ndim() == 0 || in[1].ndim() == 0 || in[1].ndim() > 2 || in[0].shape().back() != in[1].shape().back()) {
    refuse("linear cannot apply a weight of shape {} to shape {}", to_string(in[1].shape()), to_string(in[0].shape()));
  }
  const Tensor product = wide_matmul(in[0], transposed(in[1]));
  if (in.size() == 2) return cast(product, in[0].dtype());
  check_bias("linear", in[2], in[0], product);
  return cast(product + widened(in[2]), in[0].dtype());
}

Expr linear_formula(const Exprs& in, const Args& /*args*/) {
  const std::string features = in[1].ndim() == 2 ? "n" : "";
  const Expr product = contract(in[0], "k", in[1], features + "k", features);
  return in.size() == 2 ? product : with_bias(product, in[2]);
}

Tensor linear_gradient(const GradientCall& call, size_t input) {
  if (input == 2) return sum_to(call.output_grads[0], call.inputs[2].shape());
  const Tensor grad = factor_gradient(call.inputs[0], transposed(call.inputs[1]), call.output_grads[0], input == 0);
  return input == 0 ? grad : transposed(grad);
}

int64_t depth(const RuleCall& call) { return call.inputs[0].shape().back(); }

}  // namespace

void declare_products(Catalog& catalog) {
  const auto add_matmul = [&](std::string_view signature) {
    return catalog.add(signature)
        .formula(matmul_formula)
        .reduction_length(depth)
        .gradient([](const GradientCall& call, size_t input) {
          return factor_gradient(call.inputs[0], call.inputs[1], call.output_grads[0], input == 0);
        });
  };
  add_matmul("matmul(Tensor self, Tensor other) like m,k k,n").forward(matmul);
  add_matmul("dot(Tensor self, Tensor tensor) like k k").forward([](Operands in, const Args& args) {
    require_ndim("dot", in[0], in[1], 1);
    return matmul(in, args);
  });
  add_matmul("mm(Tensor self, Tensor mat2) like m,k k,n").forward([](Operands in, const Args& args) {
    require_ndim("mm", in[0], in[1], 2);
    return matmul(in, args);
  });
  add_matmul("bmm(Tensor self, Tensor mat2) like b,m,k b,k,n")
      .forward([](Operands in, const Args& args) {
        require_batches("bmm", in[0], in[1]);
        return matmul(in, args);
      })
      .formula([](const Exprs& in, const Args& args) {
        require_aligned(in[0], 0, in[1], 0);
        return matmul_formula(in, args);
      });
  const auto add_addition = [&](std::string_view signature) {
    return catalog.add(signature)
        .formula(addmm_formula)
        .gradient(addmm_gradient)
        .reduction_length([](const RuleCall& call) { return call.inputs[1].shape().back() + 1; });
  };
  add_addition("addmm(Tensor self, Tensor mat1, Tensor mat2, Scalar beta=1, Scalar alpha=1) like n m,k k,n")
      .forward([](Operands in, const Args& args) {
        require_ndim("addmm", in[1], in[2], 2);
        return added_product("addmm", in, args);
      });
  add_addition(
      "baddbmm(Tensor self, Tensor batch1, Tensor batch2, Scalar beta=1, Scalar alpha=1) like b,m,n b,m,k b,k,n")
      .forward([](Operands in, const Args& args) {
        require_batches("baddbmm", in[1], in[2]);
        return added_product("baddbmm", in, args);
      });
  catalog.add("outer(Tensor self, Tensor vec2) like m n")
      .forward([](Operands in, const Args& /*args*/) {
        require_ndim("outer", in[0], in[1], 1);
        return unsqueeze(in[0], 1) * in[1];
      })
      .formula([](const Exprs& in, const Args& /*args*/) { return with_unit_dim(in[0], 1) * in[1]; })
      .gradient([](const GradientCall& call, size_t input) {
        const Tensor& grad = call.output_grads[0];
        return wide_matmul(input == 0 ? grad : transposed(grad), cast(call.inputs[1 - input], grad.dtype()));
      });
  catalog.add("linear(Tensor input, Tensor weight, Tensor? bias) like m,k n,k")
      .forward(linear)
      .formula(linear_formula)
      .gradient(linear_gradient)
      .reduction_length(depth);
}

}  // namespace shardsim::internal
