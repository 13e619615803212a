// Ops that pick elements by their order.
#include "core/ops/declaration.hpp"
#include "core/ops/registry.hpp"

namespace shardsim::internal {
namespace {

/// What differs between the ops for the largest and for the smallest.
struct Direction {
  Fold fold;
  formula::Folding folding;
  formula::Folding position;
  std::string_view name;
  std::string_view of_two;
  std::string_view over_dims;
  /// Gives the identity for no elements, so that it holds on an empty shard.
  std::string_view total;
};

constexpr Direction largest{Fold::Max, formula::Folding::Max, formula::Folding::ArgMax, "max", "maximum", "amax",
                            "_amax"};
constexpr Direction smallest{Fold::Min, formula::Folding::Min, formula::Folding::ArgMin, "min", "minimum", "amin",
                             "_amin"};

template <const Direction& direction>
Tensor total_extreme(Operands in, const Args& args) {
  return fold_dims(direction.fold, in[0], named_dims(in[0].shape(), args), args.flag("keepdim"));
}

void require_elements(const Direction& direction, const Tensor& x, const Args& args) {
  if (count_over(x.shape(), named_dims(x.shape(), args)) == 0) {
    refuse("there is no {} over an empty dimension of shape {}", direction.of_two, to_string(x.shape()));
  }
}

template <const Direction& direction>
Tensor extreme(Operands in, const Args& args) {
  require_elements(direction, in[0], args);
  return total_extreme<direction>(in, args);
}

template <formula::Folding folding>
Expr extreme_formula(const Exprs& in, const Args& args) {
  return fold(folding, in[0], named_dims(in[0], args), args.flag("keepdim"));
}

template <const Direction& direction>
Term extreme_of_any_shards(const Terms& in, const Args& args) {
  return in[0].over(direction.total, named_dims(in[0].shape(), args), args.flag("keepdim"));
}

/// Where `x` holds its extreme. A NaN is always one.
Term attains(const Term& x, const Term& extreme) {
  return x.with("eq", {extreme}).with("logical_or", {x.with("ne", {x})});
}

/// Ties share the gradient evenly.
Term extreme_gradient(const Term& x, const Term& output, const Term& grad, const Args& args) {
  const Term ties = attains(x, realigned(output, x, args));
  return (realigned(grad, x, args) / ties.over("sum", named_dims(x.shape(), args), true).reduced()).where(ties, 0);
}

template <const Direction& direction>
Tensor position(Operands in, const Args& args) {
  const Tensor& x = in[0];
  require_elements(direction, x, args);
  const Tensor found = args.has("dim") ? arg_extreme(direction.fold, at_least_1d(x), dim_arg(x, args))
                                       : arg_extreme(direction.fold, reshape(x, {x.numel()}), 0);
  return reshape(found, reduced_shape(x.shape(), named_dims(x.shape(), args), args.flag("keepdim")));
}

/// The least position, in row-major order over `dims`, that holds the extreme.
Term first_position(const Direction& direction, const Term& input, const Dims& dims, bool keep) {
  const Term x = input.call("detach");
  const Dims shape = x.shape();
  Term positions = x.positions(static_cast<int>(dims[0]));
  for (int i = 1; i < dims.size(); ++i) {
    const int dim = static_cast<int>(dims[i]);
    positions = positions * shape[dim] + x.positions(dim);
  }
  const Term hits = attains(x, x.over(direction.total, dims, true).reduced());
  return positions.where(hits, count_over(shape, dims)).over(smallest.total, dims, keep).reduced();
}

/// Puts the gradient of picked values back at their positions, which are the second output.
Tensor picked_gradient(const GradientCall& call, size_t /*input*/) {
  const Tensor x = at_least_1d(call.inputs[0]);
  const int dim = dim_arg(x, call.args);
  Dims shape = x.shape();
  shape[dim] = call.outputs[1].ndim() == x.ndim() ? call.outputs[1].shape()[dim] : 1;
  const Tensor grad = reshape(call.output_grads[0], shape);
  return reshape(scatter_add(zeros(x.shape(), grad), dim, reshape(call.outputs[1], shape), grad),
                 call.inputs[0].shape());
}

/// `max` is three ops in one: `maximum` of two operands, `amax` of everything, and values with positions along "dim".
template <const Direction& direction>
void declare_overloaded(Catalog& catalog) {
  Declaration declaration =
      catalog.add(std::string(direction.name) + "(Tensor self, Tensor? other, int? dim, bool keepdim=false)");
  declaration.placed_gradient(extreme_gradient).gradient(picked_gradient);
  declaration.forward([](Operands in, const Args& args) -> Tensors {
    if (!args.has("dim")) {
      if (args.flag("keepdim")) refuse("\"keepdim\" of {} needs \"dim\"", direction.name);
      return builtin(in.size() == 2 ? direction.of_two : direction.over_dims).forward(in, args);
    }
    if (in.size() == 2) refuse("{} takes a second operand or \"dim\", not both", direction.name);
    return {extreme<direction>(in, args), position<direction>(in, args)};
  });
  declaration.formula([](const FormulaCall& call) -> Exprs {
    if (call.inputs.size() == 2) return builtin(direction.of_two).formula(call);
    const Expr values = extreme_formula<direction.folding>(call.inputs, call.args);
    if (!call.args.has("dim")) return {values};
    return {values, extreme_formula<direction.position>(call.inputs, call.args)};
  });
  declaration.rules([](RuleSet& rules) {
    if (rules.inputs.size() == 1) return rules.derive();
    rules.rules = builtin(direction.of_two).rules(rules);
  });
  Op& op = declaration.op();
  op.gradient = [along_dim = op.gradient](const GradientCall& call) {
    if (call.args.has("dim")) return along_dim(call);
    return builtin(call.inputs.size() == 2 ? direction.of_two : direction.over_dims).gradient(call);
  };
  op.decompose = [](Composer& composer, const Composer::Handles& inputs,
                    const Args& args) -> std::optional<Composer::Handles> {
    const Terms in = terms_of(composer, inputs);
    if (in.size() == 2 || !named_dim_is_sharded(in, args)) return std::nullopt;
    if (!args.has("dim")) return Composer::Handles{extreme_of_any_shards<direction>(in, args).value()};
    const Term x = in[0].reduced();
    const int dim = dim_of(x.shape(), args.integer("dim"));
    const Term positions = first_position(direction, x, {dim}, true);
    const Term values = x.with("gather", {positions}, {{"dim", Scalar(dim)}}).reduced();
    if (args.flag("keepdim")) return Composer::Handles{values.value(), positions.value()};
    return Composer::Handles{values.along("squeeze", dim).value(), positions.along("squeeze", dim).value()};
  };
}

template <const Direction& direction>
void declare_direction(Catalog& catalog) {
  const std::string over_dims = "(Tensor self, int[]? dim, bool keepdim=false)";
  catalog.add(std::string(direction.over_dims) + over_dims)
      .forward(extreme<direction>)
      .formula(extreme_formula<direction.folding>)
      .placed_gradient(extreme_gradient)
      .decompose(named_dim_is_sharded, extreme_of_any_shards<direction>);
  catalog.add(std::string(direction.total) + over_dims)
      .forward(total_extreme<direction>)
      .formula([](const Exprs& in, const Args& args) {
        return total(direction.folding, in[0], named_dims(in[0], args), args.flag("keepdim"));
      })
      .placed_gradient(extreme_gradient);
  catalog.add("arg" + std::string(direction.name) + "(Tensor self, int? dim, bool keepdim=false)")
      .forward([](Operands in, const Args& args) {
        if (in[0].dtype() == DType::Bool) refuse("arg{} does not take {}", direction.name, describe(in[0]));
        return position<direction>(in, args);
      })
      .formula(extreme_formula<direction.position>)
      .decompose(named_dim_is_sharded, [](const Terms& in, const Args& args) {
        return first_position(direction, in[0].reduced(), named_dims(in[0].shape(), args), args.flag("keepdim"));
      });
  declare_overloaded<direction>(catalog);
}

/// The first `count` elements in order, and their positions.
Tensors in_order(const Tensor& x, int dim, bool descending, std::optional<int64_t> count) {
  const Tensor lines = at_least_1d(x);
  const int64_t length = lines.shape()[dim];
  if (count && (*count < 0 || *count > length)) {
    refuse("k = {} is out of range for dimension {} of shape {}", *count, dim, to_string(x.shape()));
  }
  const Tensor order = narrow(argsort(lines, dim, descending), dim, 0, x.ndim() == 0 ? 1 : count.value_or(length));
  const Dims shape = x.ndim() == 0 ? Dims{} : order.shape();
  return {reshape(gather(lines, dim, order), shape), reshape(order, shape)};
}

Exprs in_order(Expr x, int dim, bool descending, std::optional<int64_t> count) {
  const Expr lines = at_least_1d(x);
  Expr order = sorting_order(lines, dim, descending);
  if (count && x.ndim() > 0) order = resized(order, dim, *count);
  return {with_dims_of(x, elements_at(lines, dim, order)), with_dims_of(x, order)};
}

}  // namespace

void declare_extremes(Catalog& catalog) {
  declare_direction<largest>(catalog);
  declare_direction<smallest>(catalog);
  catalog.add("sort(Tensor self, int dim=-1, bool descending=false, bool stable=false)")
      .forward([](Operands in, const Args& args) {
        return in_order(in[0], dim_arg(in[0], args), args.flag("descending"), {});
      })
      .formula([](const FormulaCall& call) {
        return in_order(call.inputs[0], dim_arg(call.inputs[0], call.args), call.args.flag("descending"), {});
      })
      .gradient(picked_gradient);
  catalog.add("argsort(Tensor self, int dim=-1, bool descending=false, bool stable=false)")
      .forward([](Operands in, const Args& args) {
        return reshape(argsort(at_least_1d(in[0]), dim_arg(in[0], args), args.flag("descending")), in[0].shape());
      })
      .formula([](const Exprs& in, const Args& args) {
        return with_dims_of(in[0], sorting_order(at_least_1d(in[0]), dim_arg(in[0], args), args.flag("descending")));
      });
  catalog.add("topk(Tensor self, int k, int dim=-1, bool largest=true, bool sorted=true) like k=2")
      .forward([](Operands in, const Args& args) {
        if (in[0].dtype() == DType::Bool) refuse("topk does not take {}", describe(in[0]));
        return in_order(in[0], dim_arg(in[0], args), args.flag("largest"), args.integer("k"));
      })
      .formula([](const FormulaCall& call) {
        return in_order(call.inputs[0], dim_arg(call.inputs[0], call.args), call.args.flag("largest"),
                        call.args.integer("k"));
      })
      .gradient(picked_gradient);
}

}  // namespace shardsim::internal
