// Ops that sort elements into classes. The number of classes is an argument, since no shape may depend on data.
#include "core/ops/declaration.hpp"
#include "core/ops/indices.hpp"
#include "core/tensor/scatters.hpp"

namespace shardsim::internal {
namespace {

void require_classes_below(std::string_view op, const Tensor& classes, std::string_view name, const Args& args) {
  try {
    check_positions(classes, args.integer(name));
  } catch (const Refusal& refusal) {
    refuse("{} needs values from 0 to below \"{}\": {}", op, name, refusal.what());
  }
}

/// Whether each element is each of `count` classes, along a new last dimension.
Expr is_of_class(Expr classes, int64_t count) {
  const Expr each = with_unit_dim(classes, classes.ndim());
  return map<functors::Eq>(each, counting(*classes.formula, count));
}

Tensor one_hot(Operands in, const Args& args) {
  const Tensor& x = in[0];
  const int64_t count = args.integer("num_classes");
  if (x.dtype() != DType::Int64) refuse("one_hot takes only int64, not {}", describe(x));
  if (count <= 0) refuse("one_hot needs a positive \"num_classes\", not {}: a shape cannot depend on data", count);
  require_classes_below("one_hot", x, "num_classes", args);
  return cast(apply<functors::Eq>(unsqueeze(x, x.ndim()), arange(count, x.device())), DType::Int64);
}

Expr one_hot_formula(const Exprs& in, const Args& args) {
  require_values(in[0]);
  return converted(is_of_class(in[0], args.integer("num_classes")), DType::Int64);
}

DType dtype_of_totals(DType weights) { return weights == DType::Float32 ? weights : DType::Float64; }

Tensor bincount(Operands in, const Args& args) {
  const Tensor& x = in[0];
  const int64_t length = args.integer("minlength");
  if (x.ndim() != 1 || facts_of(x.dtype()).category != Category::Integer) {
    refuse("bincount takes only a vector of integers, not {}", describe(x));
  }
  if (length < 0 || (length == 0 && x.numel() > 0)) {
    refuse("bincount needs a \"minlength\" above every value, not {}: a shape cannot depend on data", length);
  }
  if (in.size() > 1 && in[1].shape() != x.shape()) {
    refuse("bincount of shape {} cannot take weights of shape {}", to_string(x.shape()), to_string(in[1].shape()));
  }
  require_classes_below("bincount", x, "minlength", args);
  if (in.size() == 1) return times_named(x, 0, length);
  return scatter_add(full({length}, 0, dtype_of_totals(in[1].dtype()), x.device()), 0, x, in[1]);
}

Expr bincount_formula(const Exprs& in, const Args& args) {
  require_values(in[0]);
  const Expr is_in_bin = is_of_class(in[0], args.integer("minlength"));
  if (in.size() == 1) return sum(converted(is_in_bin, DType::Int64), {0});
  require_same_shape(in[0], in[1]);
  return sum(where(is_in_bin, with_unit_dim(converted(in[1], dtype_of_totals(in[1].dtype())), 1), false), {0});
}

// `_histc` takes the least and the greatest element as two more operands.

bool takes_range_from_data(const Args& args) { return args.has("min") && args.real("min") == args.real("max"); }
DType dtype_of_bins(DType dtype) { return is_floating(dtype) ? compute_type(dtype) : DType::Float64; }

/// The ends of the bins, as 0-dim tensors.
std::array<Tensor, 2> histogram_range(Operands in, const Tensor& values, const Args& args) {
  const auto number = [&](Scalar value) { return full({}, value, values.dtype(), values.device()); };
  if (in.size() == 1 && !takes_range_from_data(args)) return {number(args.scalar("min")), number(args.scalar("max"))};
  if (values.numel() == 0) return {number(0), number(1)};
  const Tensor low = in.size() > 1 ? cast(in[1], values.dtype()) : fold_dim(Fold::Min, values, 0);
  const Tensor high = in.size() > 1 ? cast(in[2], values.dtype()) : fold_dim(Fold::Max, values, 0);
  for (const Tensor& end : {low, high}) {
    if (any_true(apply<functors::LogicalNot>(apply<functors::IsFinite>(end))))
      refuse("histc: the range of its data is not finite");
  }
  const Tensor margin = cast(apply<functors::Eq>(low, high), values.dtype());
  return {low - margin, high + margin};
}

Tensor histc(Operands in, const Args& args) {
  const Tensor& x = in[0];
  const int64_t bins = args.integer("bins");
  if (x.dtype() == DType::Bool) refuse("histc does not take {}", describe(x));
  if (bins <= 0) refuse("histc needs a positive number of \"bins\", not {}", bins);
  check_shape({bins});
  if (in.size() == 1 && !takes_range_from_data(args)) {
    const double low = args.real("min");
    const double high = args.real("max");
    if (!std::isfinite(low) || !std::isfinite(high)) refuse("histc: the range from {} to {} is not finite", low, high);
    if (low > high) refuse(R"(histc: "max" must be larger than "min", and {} is not larger than {})", high, low);
  }
  const Tensor values = cast(reshape(x, {x.numel()}), dtype_of_bins(x.dtype()));
  const auto [low, high] = histogram_range(in, values, args);
  const Tensor is_inside =
      apply<functors::LogicalAnd>(apply<functors::Ge>(values, low), apply<functors::Le>(values, high));
  const Tensor scaled = apply<functors::Div>((values - low) * bins, high - low);
  const Tensor bin =
      apply<functors::Clamp>(cast(apply<functors::Where>(is_inside, scaled, 0), DType::Int64), 0, Scalar(bins - 1));
  return cast(scatter_add(full({bins}, 0, DType::Int64, x.device()), 0, bin, is_inside), x.dtype());
}

Expr histc_formula(const Exprs& in, const Args& args) {
  using formula::Folding;
  const int64_t bins = args.integer("bins");
  const Expr x = converted(in[0], dtype_of_bins(in[0].dtype()));
  const Dims all = dims_between(0, x.ndim());
  const auto counts_between = [&](const auto& low, const auto& high, const auto& width) {
    const Expr bin = map<functors::Minimum>(map<functors::Floor>((x - low) * Scalar(bins) / width), Scalar(bins - 1));
    const Expr is_above = map<functors::Ge>(x, low);
    const Expr is_inside = map<functors::LogicalAnd>(is_above, map<functors::Le>(x, high));
    return sum(converted(is_of_class(where(is_inside, bin, -1), bins), in[0].dtype()), all);
  };
  if (in.size() == 1 && !takes_range_from_data(args)) {
    return counts_between(args.real("min"), args.real("max"), args.real("max") - args.real("min"));
  }
  if (in.size() == 1) require_values(in[0]);
  const Expr least = in.size() > 1 ? converted(in[1], x.dtype()) : total(Folding::Min, x, all);
  const Expr greatest = in.size() > 1 ? converted(in[2], x.dtype()) : total(Folding::Max, x, all);
  const Expr margin = converted(map<functors::Eq>(least, greatest), x.dtype());
  const Expr low = least - margin;
  const Expr high = greatest + margin;
  return counts_between(low, high, high - low);
}

Term histc_in_shared_range(const Terms& in, const Args& args) {
  const Term x = in[0].reduced();
  return x.with("_histc", {x.call("_amin").reduced(), x.call("_amax").reduced()}, {{"bins", args.scalar("bins")}});
}

int64_t elements_counted(const RuleCall& call) { return call.inputs[0].numel(); }

}  // namespace

void declare_histograms(Catalog& catalog) {
  catalog.add("one_hot(Tensor self, int num_classes=-1) like {shape:[m,n],dtype:int64,range:[0,4]} num_classes=4")
      .forward(one_hot)
      .formula(one_hot_formula);
  catalog
      .add(
          "bincount(Tensor self, Tensor? weights, int minlength=0) like {shape:[n],dtype:int64,range:[0,4]} "
          "minlength=4")
      .forward(bincount)
      .formula(bincount_formula)
      .gradient(
          [](const GradientCall& call, size_t /*input*/) { return gather(call.output_grads[0], 0, call.inputs[0]); })
      .reduction_length(elements_counted);
  catalog.add("histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) like bins=4 min=-2 max=2")
      .forward(histc)
      .formula(histc_formula)
      .decompose([](const Terms& in, const Args& args) { return takes_range_from_data(args) && in[0].is_sharded(); },
                 histc_in_shared_range);
  catalog.add("_histc(Tensor self, Tensor min, Tensor max, int bins)").forward(histc).formula(histc_formula);
}

}  // namespace shardsim::internal
