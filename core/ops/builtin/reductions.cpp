#include "core/ops/declaration.hpp"
#include "core/tensor/pointwise.hpp"
#include "core/tensor/scatters.hpp"

namespace shardsim::internal {
namespace {

using formula::Folding;

/// The dtype that sums and products take a tensor in.
DType accumulated(DType dtype, const Args& args) { return dtype_or(args, is_floating(dtype) ? dtype : DType::Int64); }
Tensor accumulable(const Tensor& x, const Args& args) { return cast(x, accumulated(x.dtype(), args)); }

template <Folding folding>
Expr accumulation_formula(const Exprs& in, const Args& args) {
  return total(folding, converted(in[0], accumulated(in[0].dtype(), args)), named_dims(in[0], args),
               args.flag("keepdim"));
}

Expr mean_formula(const Exprs& in, const Args& args) {
  return mean(converted(in[0], dtype_or(args, in[0].dtype())), named_dims(in[0], args), args.flag("keepdim"));
}

template <Folding folding>
Expr running_formula(const Exprs& in, const Args& args) {
  const int dim = dim_arg(in[0], args);
  const Expr x = converted(in[0], accumulated(in[0].dtype(), args));
  if (x.ndim() == 0) return total(folding, x, {});
  const Expr terms = with_unit_dim(x, dim);
  const Expr is_reached = map<functors::Le>(positions(terms, dim + 1), positions(with_unit_dim(x, dim + 1), dim));
  require_whole(x, {dim});
  return total(folding, where(is_reached, terms, folding == Folding::Product), {dim + 1});
}

/// In float64 for floats, as PyTorch accumulates on the host.
Tensor running_products(const Tensor& input, int dim) {
  if (!is_floating(input.dtype())) return running_fold(Fold::Product, input, dim);
  const Tensor x = cast(input, DType::Float64);
  // Stretches are multiplied apart, and one after a zero could overflow where the running product does not.
  const Tensor follows_zero = cumsum(cast(apply<functors::Eq>(x, 0), DType::Int64), dim);
  const Tensor only_sign_counts = apply<functors::LogicalAnd>(follows_zero, apply<functors::IsFinite>(x));
  return running_fold(Fold::Product, apply<functors::Where>(only_sign_counts, apply<functors::Sign>(x), x), dim);
}

Tensor cumprod(Operands in, const Args& args) {
  const Tensor x = accumulable(in[0], args);
  if (x.dtype() == DType::Bool) refuse("cumprod is not implemented for bool");
  return cast(reshape(running_products(at_least_1d(x), dim_arg(x, args)), x.shape()), x.dtype());
}

/// The product before an element, times `tail[i] = grad[i] + x[i + 1] * tail[i + 1]`. Nothing is divided by a zero.
Tensor cumprod_gradient(const Tensor& input, const Tensor& grad, const Args& args) {
  const int dim = dim_arg(input, args);
  const Tensor x = cast(at_least_1d(accumulable(input, args)), DType::Float64);
  const int64_t length = x.shape()[dim];
  if (length <= 1) return grad;
  Tensor tails = cast(grad, DType::Float64);
  // What carries a tail `reach` places back.
  Tensor links = narrow(x, dim, 1, length - 1);
  for (int64_t reach = 1; reach < length; reach *= 2) {
    const int64_t rest = length - reach;
    const Tensor later = narrow(tails, dim, reach, rest);
    tails = concatenate(std::array{narrow(tails, dim, 0, rest) + links * later, narrow(tails, dim, rest, reach)}, dim);
    if (tails.is_abstract()) break;
    if (rest > reach) links = narrow(links, dim, 0, rest - reach) * narrow(links, dim, reach, rest - reach);
  }
  const Tensor before = running_products(narrow(x, dim, 0, length - 1), dim);
  const Tensor others =
      apply<functors::Where>(apply<functors::Eq>(before, 0), 0, before * narrow(tails, dim, 1, length - 1));
  return concatenate(std::array{narrow(tails, dim, 0, 1), others}, dim);
}

Tensor fold_named(Fold fold, const Tensor& x, const Args& args) {
  return fold_dims(fold, x, named_dims(x.shape(), args), args.flag("keepdim"));
}

Tensor spread_back(const Tensor& x, const Tensor& grad, const Args& args) {
  return expand(reshape(cast(grad, x.dtype()), reduced_shape(x.shape(), named_dims(x.shape(), args), true)), x.shape());
}

int64_t count_named(const Dims& shape, const Args& args) { return count_over(shape, named_dims(shape, args)); }

Tensor mean(Operands in, const Args& args) {
  const DType dtype = dtype_or(args, in[0].dtype());
  if (!is_floating(dtype)) refuse("mean of {} needs a floating \"dtype\"", describe(in[0]));
  return cast(fold_named(Fold::Sum, cast(in[0], compute_type(dtype)), args) / count_named(in[0].shape(), args), dtype);
}

Term mean_by_sum(const Terms& in, const Args& args) {
  const Dims shape = in[0].shape();
  const DType dtype = dtype_or(args, in[0].dtype());
  const Term total = in[0].to(compute_type(dtype)).over("sum", named_dims(shape, args), args.flag("keepdim"));
  return (total / count_named(shape, args)).to(dtype);
}

/// The product of the other elements, without dividing by a zero.
Term prod_gradient(const Term& input, const Term& /*output*/, const Term& grad, const Args& args) {
  const Term x = input.widened();
  const Dims dims = named_dims(x.shape(), args);
  const Term is_zero = x.with_number("eq", 0);
  const Term factors = x.with("masked_fill", {is_zero}, {{"value", Scalar(1)}});
  const Term others_are_nonzero = is_zero.over("sum", dims, true).reduced().with("eq", {is_zero});
  return realigned(grad, x, args) * (factors.over("prod", dims, true).reduced() / factors).where(others_are_nonzero, 0);
}

/// PyTorch keeps uint8, which was once its bool.
DType truth_type(DType dtype) { return dtype == DType::UInt8 ? dtype : DType::Bool; }

template <Fold fold>
Tensor logical(Operands in, const Args& args) {
  const Tensor truth = cast(in[0], DType::Bool);
  const bool folds_nothing = args.has("dim") && args.integers("dim").empty();
  return cast(folds_nothing ? truth : fold_named(fold, truth, args), truth_type(in[0].dtype()));
}

template <Folding folding>
Expr logical_formula(const Exprs& in, const Args& args) {
  const Expr truth = converted(in[0], DType::Bool);
  const bool folds_nothing = args.has("dim") && args.integers("dim").empty();
  return converted(folds_nothing ? truth : total(folding, truth, named_dims(truth, args), args.flag("keepdim")),
                   truth_type(in[0].dtype()));
}

double correction(const Args& args) {
  if (args.has("correction") && args.has("unbiased")) refuse("give \"correction\" or \"unbiased\", not both");
  const std::string_view name = args.has("unbiased") ? "unbiased" : "correction";
  return args.has(name) ? args.real(name) : 1;
}

double degrees_of_freedom(const Dims& shape, const Args& args) {
  return std::max(0.0, static_cast<double>(count_named(shape, args)) - correction(args));
}

Expr variance_formula(const Exprs& in, const Args& args) {
  const Dims dims = named_dims(in[0], args);
  const Expr squares = sum(map<functors::Square>(in[0] - mean(in[0], dims, true)), dims, args.flag("keepdim"));
  return squares / map<functors::Relu>(count(in[0], dims) - correction(args));
}

Expr deviation_formula(const Exprs& in, const Args& args) { return map<functors::Sqrt>(variance_formula(in, args)); }

Expr logsumexp_formula(const Exprs& in, const Args& args) {
  return map<functors::Log>(sum(map<functors::Exp>(in[0]), named_dims(in[0], args), args.flag("keepdim")));
}

/// The mean is detached: the deviations sum to zero, so no gradient would pass through it.
Term deviations(std::string_view op, const Term& input, const Args& args) {
  require_floating(op, input.outline());
  const Term x = input.reduced().widened();
  return x - x.call("detach").over("mean", named_dims(x.shape(), args), true).reduced();
}

Term variance(const Terms& in, const Args& args) {
  const Dims shape = in[0].shape();
  const Term squares =
      deviations("var", in[0], args).call("square").over("sum", named_dims(shape, args), args.flag("keepdim"));
  return (squares / degrees_of_freedom(shape, args)).to(in[0].dtype());
}

/// By a norm, whose gradient at zero is zero, as PyTorch's is here.
Term standard_deviation(const Terms& in, const Args& args) {
  const Dims shape = in[0].shape();
  const Term norm =
      deviations("std", in[0], args).over("linalg_vector_norm", named_dims(shape, args), args.flag("keepdim"));
  return (norm / std::sqrt(degrees_of_freedom(shape, args))).to(in[0].dtype());
}

Term logsumexp(const Terms& in, const Args& args) {
  const DType dtype = is_floating(in[0].dtype()) ? in[0].dtype() : DType::Float32;
  const Term x = in[0].reduced().to(compute_type(dtype));
  const Dims dims = named_dims(x.shape(), args);
  const bool keep = args.flag("keepdim");
  const Term largest = x.call("detach").over("_amax", dims, keep).reduced();
  const Term shift = largest.where(largest.call("abs").with_number("ne", HUGE_VAL), 0);
  return ((x - realigned(shift, x, args)).call("exp").over("sum", dims, keep).reduced().call("log") + shift).to(dtype);
}

/// Such a norm has no value for no elements.
bool needs_elements(double order) { return order < 0 || std::isinf(order); }

Tensor wide_norm(const Tensor& x, double order, const Args& args) {
  if (order == 2) return apply<functors::Sqrt>(fold_named(Fold::Sum, x * x, args));
  if (order == 0) return fold_named(Fold::Sum, cast(apply<functors::Ne>(x, 0), x.dtype()), args);
  if (order == 1) return fold_named(Fold::Sum, abs(x), args);
  if (std::isinf(order)) return fold_named(order > 0 ? Fold::Max : Fold::Min, abs(x), args);
  return pow(fold_named(Fold::Sum, pow(abs(x), order), args), 1 / order);
}

Tensor norm(Operands in, const Args& args) {
  const Tensor& x = in[0];
  const double order = args.real("ord");
  const DType dtype = dtype_or(args, x.dtype());
  require_floating("linalg_vector_norm", x);
  if (promote(x.dtype(), dtype) != dtype) refuse("a norm cannot narrow {} to {}", describe(x), name_of(dtype));
  if (needs_elements(order) && count_named(x.shape(), args) == 0) {
    refuse("the {}-norm over an empty dimension of shape {} has no value", order, to_string(x.shape()));
  }
  return cast(wide_norm(cast(x, compute_type(dtype)), order, args), dtype);
}

Expr norm_formula(const Exprs& in, const Args& args) {
  const double order = args.real("ord");
  const Expr x = converted(in[0], dtype_or(args, in[0].dtype()));
  const Dims dims = named_dims(x, args);
  const bool keep = args.flag("keepdim");
  if (order == 0) return sum(converted(map<functors::Ne>(x, 0), x.dtype()), dims, keep);
  if (order == 1) return sum(map<functors::Abs>(x), dims, keep);
  if (std::isinf(order)) return fold(order > 0 ? Folding::Max : Folding::Min, map<functors::Abs>(x), dims, keep);
  return fold(Folding::Norm, x, dims, keep, order);
}

Term norm_gradient(const Term& input, const Term& output, const Term& output_grad, const Args& args) {
  const double order = args.real("ord");
  const Term x = input.to(compute_type(output.dtype()));
  const Term grad = realigned(output_grad, x, args);
  if (order == 0) return x.call("zeros_like") * grad;
  if (order == 1) return x.call("sign") * grad;
  const Term norm = realigned(output, x, args);
  if (!std::isinf(order)) return x.with("_norm_slope", {norm}, {{"ord", Scalar(order)}}) * grad;
  const Term ties = x.call("abs").with("eq", {norm});
  return x.call("sign").where(ties, 0) *
         (grad.widened() / ties.over("sum", named_dims(x.shape(), args), true).reduced());
}

/// A Partial of a negative order is not offered: the decomposition serves empty shards too.
void norm_rules(RuleSet& rules) {
  rules.derive();
  std::erase_if(rules.rules, [](const AxisRule& rule) { return rule.outputs[0].order < 0; });
}

Term norm_of_any_shards(const Terms& in, const Args& args) {
  const double order = args.real("ord");
  const DType dtype = dtype_or(args, in[0].dtype());
  const Term sizes = in[0].reduced().to(compute_type(dtype)).call("abs");
  const Dims dims = named_dims(sizes.shape(), args);
  if (std::isinf(order)) return sizes.over(order > 0 ? "_amax" : "_amin", dims, args.flag("keepdim")).to(dtype);
  // A zero is made a constant, since a negative power of it has no finite slope.
  const Term powers = sizes.where(sizes.with_number("ne", 0), 0).call("pow", {{"exponent", Scalar(order)}});
  const Term total = powers.over("sum", dims, args.flag("keepdim"));
  return total.call("pow", {{"exponent", Scalar(1 / order)}}).to(dtype);
}

void declare_folds(Catalog& catalog) {
  catalog.add("sum(Tensor self, int[]? dim, bool keepdim=false, dtype? dtype)")
      .forward([](Operands in, const Args& args) { return fold_named(Fold::Sum, accumulable(in[0], args), args); })
      .formula(accumulation_formula<Folding::Sum>)
      .gradient(spread_back)
      .reduction_length(named_count);
  catalog.add("mean(Tensor self, int[]? dim, bool keepdim=false, dtype? dtype)")
      .forward(mean)
      .formula(mean_formula)
      .gradient([](const Tensor& x, const Tensor& grad, const Args& args) {
        return spread_back(x, grad / count_named(x.shape(), args), args);
      })
      .reduction_length(named_count)
      .decompose(named_dim_is_sharded, mean_by_sum);
  catalog.add("prod(Tensor self, int[]? dim, bool keepdim=false, dtype? dtype)")
      .forward([](Operands in, const Args& args) { return fold_named(Fold::Product, accumulable(in[0], args), args); })
      .formula(accumulation_formula<Folding::Product>)
      .placed_gradient(prod_gradient)
      .reduction_length(named_count);
  catalog.add("any(Tensor self, int[]? dim, bool keepdim=false) like {shape:[m,n],dtype:bool}")
      .forward(logical<Fold::Max>)
      .formula(logical_formula<Folding::Max>);
  catalog.add("all(Tensor self, int[]? dim, bool keepdim=false) like {shape:[m,n],dtype:bool}")
      .forward(logical<Fold::Min>)
      .formula(logical_formula<Folding::Min>);
  catalog.add("cumsum(Tensor self, int dim, dtype? dtype) like dim=-1")
      .forward([](Operands in, const Args& args) {
        return reshape(cumsum(at_least_1d(accumulable(in[0], args)), dim_arg(in[0], args)), in[0].shape());
      })
      .formula(running_formula<Folding::Sum>)
      .gradient([](const Tensor& x, const Tensor& grad, const Args& args) {
        const int dim = dim_arg(x, args);
        return reshape(flip(cumsum(flip(at_least_1d(grad), dim), dim), dim), x.shape());
      })
      .reduction_length(named_count);
  catalog.add("cumprod(Tensor self, int dim, dtype? dtype) like dim=-1")
      .forward(cumprod)
      .formula(running_formula<Folding::Product>)
      .gradient(cumprod_gradient)
      .reduction_length(named_count);
}

}  // namespace

void declare_reductions(Catalog& catalog) {
  declare_folds(catalog);
  const auto add_defined = [&](std::string_view signature, Declaration::Definition definition) {
    return catalog.add(signature).defined_by(definition, named_dim_is_sharded).reduction_length(named_count);
  };
  add_defined("var(Tensor self, int[]? dim, Scalar? correction, bool? unbiased, bool keepdim=false)", variance)
      .formula(variance_formula);
  add_defined("std(Tensor self, int[]? dim, Scalar? correction, bool? unbiased, bool keepdim=false)",
              standard_deviation)
      .formula(deviation_formula);
  add_defined("logsumexp(Tensor self, int[] dim, bool keepdim=false) like dim=-1", logsumexp)
      .formula(logsumexp_formula);
  catalog.add("linalg_vector_norm(Tensor self, Scalar ord=2, int[]? dim, bool keepdim=false, dtype? dtype)")
      .forward(norm)
      .formula(norm_formula)
      .placed_gradient(norm_gradient)
      .reduction_length(named_count)
      .rules(norm_rules)
      .decompose([](const Terms& in,
                    const Args& args) { return needs_elements(args.real("ord")) && named_dim_is_sharded(in, args); },
                 norm_of_any_shards);
}

}  // namespace shardsim::internal
