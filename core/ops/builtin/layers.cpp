#include "core/ops/declaration.hpp"

namespace shardsim::internal {
namespace {

DType softmax_dtype(std::string_view op, const Tensor& x, const Args& args) {
  const DType dtype = dtype_or(args, x.dtype());
  require_floating(op, Tensor::abstract(x.shape(), dtype));
  return dtype;
}

Tensor softmax_forward(Operands in, const Args& args) {
  const Tensor x = cast(in[0], softmax_dtype("softmax", in[0], args));
  return reshape(softmax(at_least_1d(x), dim_arg(x, args)), x.shape());
}

Tensor softmax_gradient(const GradientCall& call, size_t /*input*/) {
  const Tensor y = widened(call.outputs[0]);
  const Tensor grad = widened(call.output_grads[0]);
  return y * (grad - fold_dims(Fold::Sum, grad * y, named_dims(y.shape(), call.args), true));
}

/// The input less its maximum, which changes neither softmax, and so is detached.
Term shifted(const Term& input, DType dtype, const Dims& dims) {
  const Term x = input.reduced().to(dtype).widened();
  return x - x.call("detach").over("_amax", dims, true).reduced();
}

Term softmax_by_sums(const Terms& in, const Args& args) {
  const DType dtype = dtype_or(args, in[0].dtype());
  const Dims dims = named_dims(in[0].shape(), args);
  const Term powers = shifted(in[0], dtype, dims).call("exp");
  return (powers / powers.over("sum", dims, true).reduced()).to(dtype);
}

Term log_softmax(const Terms& in, const Args& args) {
  const DType dtype = softmax_dtype("log_softmax", in[0].outline(), args);
  const Dims dims = named_dims(in[0].shape(), args);
  const Term x = shifted(in[0], dtype, dims);
  return (x - x.call("exp").over("sum", dims, true).reduced().call("log")).to(dtype);
}

Expr softmax_over(Expr x, const Dims& dims) {
  const Expr powers = map<functors::Exp>(x);
  return powers / sum(powers, dims, true);
}

Expr softmax_formula(const Exprs& in, const Args& args) {
  return softmax_over(converted(in[0], dtype_or(args, in[0].dtype())), named_dims(in[0], args));
}

Expr log_softmax_formula(const Exprs& in, const Args& args) {
  const Expr x = converted(in[0], dtype_or(args, in[0].dtype()));
  return x - map<functors::Log>(sum(map<functors::Exp>(x), named_dims(x, args), true));
}

Dims normalized_dims(int ndim, const Args& args) {
  return dims_between(ndim - static_cast<int>(args.integers("normalized_shape").size()), ndim);
}

void check_normalized(std::string_view op, const Terms& in, const Args& args) {
  require_floating(op, in[0].outline());
  const Dims wanted = Dims::from(args.integers("normalized_shape"));
  Dims tail = in[0].shape();
  while (tail.size() > wanted.size()) tail.erase(0);
  if (wanted.empty() || tail != wanted) {
    refuse("{}: shape {} does not end in normalized_shape {}", op, to_string(in[0].shape()), to_string(wanted));
  }
  for (size_t i = 1; i < in.size(); ++i) {
    if (in[i].shape() == wanted) continue;
    refuse("{}: a weight or bias of shape {} is not of normalized_shape {}", op, to_string(in[i].shape()),
           to_string(wanted));
  }
}

/// Scales `x` to a mean square of 1, then applies the weight and bias.
Term normalized(const Term& x, double eps, const Terms& in, const Args& args) {
  Term result =
      x * (x.call("square").over("mean", normalized_dims(x.ndim(), args), true).reduced() + eps).call("rsqrt");
  if (in.size() > 1) result = result * in[1];
  if (in.size() > 2) result = result + in[2];
  return result.to(in[0].dtype());
}

Term layer_norm(const Terms& in, const Args& args) {
  check_normalized("layer_norm", in, args);
  for (const Term& operand : in) {
    if (operand.dtype() == in[0].dtype() || operand.dtype() == compute_type(in[0].dtype())) continue;
    refuse("layer_norm of {} cannot take a weight or bias of {}", describe(in[0].outline()),
           describe(operand.outline()));
  }
  const Term x = in[0].reduced().widened();
  return normalized(x - x.over("mean", normalized_dims(x.ndim(), args), true).reduced(), args.real("eps"), in, args);
}

Term rms_norm(const Terms& in, const Args& args) {
  check_normalized("rms_norm", in, args);
  const Term x = in[0].reduced().widened();
  return normalized(x, args.has("eps") ? args.real("eps") : epsilon(x.dtype()), in, args);
}

template <bool centres>
Expr normalization_formula(const Exprs& in, const Args& args) {
  for (const Expr operand : in) require_whole(operand, normalized_dims(operand.ndim(), args));
  const Dims dims = normalized_dims(in[0].ndim(), args);
  const Expr x = centres ? in[0] - mean(in[0], dims, true) : in[0];
  const double eps = args.has("eps") ? args.real("eps") : epsilon(compute_type(x.dtype()));
  Expr result = x * map<functors::Rsqrt>(mean(map<functors::Square>(x), dims, true) + eps);
  if (in.size() > 1) result = result * in[1];
  if (in.size() > 2) result = result + in[2];
  return converted(result, x.dtype());
}

Declaration declare_norm(Catalog& catalog, std::string_view signature, Declaration::Definition definition) {
  return catalog.add(signature)
      .defined_by(definition, [](const Terms& in,
                                 const Args& args) { return in[0].is_sharded(normalized_dims(in[0].ndim(), args)); })
      .reduction_length(
          [](const RuleCall& call) { return product(Dims::from(call.args.integers("normalized_shape"))); });
}

/// Attention's operands end in heads, positions and features.
constexpr int heads_from_end = 3;

int64_t head_count(const Term& x) { return x.ndim() < heads_from_end ? 1 : x.shape()[x.ndim() - heads_from_end]; }

/// Keys or values, with each head repeated for the query heads that share it.
Term ungrouped(const Term& x, const Term& query) {
  const int64_t heads = head_count(x);
  if (heads == head_count(query) || heads == 1) return x;
  if (heads == 0 || head_count(query) % heads != 0) {
    refuse("the heads of shape {} do not divide those of query {}", to_string(x.shape()), to_string(query.shape()));
  }
  const int dim = x.ndim() - heads_from_end;
  Dims shape = x.shape();
  shape.insert(dim + 1, head_count(query) / heads);
  return x.along("unsqueeze", dim + 1)
      .call("expand", {{"size", Integers(shape.begin(), shape.end())}})
      .call("flatten", {{"start_dim", Scalar(dim)}, {"end_dim", Scalar(dim + 1)}});
}

void check_attention(const Terms& in, const Args& args) {
  const Tensor query = in[0].outline();
  require_floating("scaled_dot_product_attention", query);
  for (int i = 0; i < 3; ++i) {
    if (in[i].ndim() >= 2 && in[i].dtype() == query.dtype()) continue;
    refuse("attention needs one dtype and at least 2 dimensions, not {}, {} and {}", describe(query),
           describe(in[1].outline()), describe(in[2].outline()));
  }
  if (args.real("dropout_p") != 0) refuse("attention with dropout is random, so it cannot be checked");
  if (in.size() == 3) return;
  if (args.flag("is_causal")) refuse("attention takes attn_mask or is_causal, not both");
  const DType mask = in[3].dtype();
  if (mask != DType::Bool && mask != DType::Float32 && mask != query.dtype()) {
    refuse("attention over {} cannot take a mask of {}", describe(query), describe(in[3].outline()));
  }
}

Term attention_weights(const Term& scores, const Terms& in, const Args& args) {
  const int last = scores.ndim() - 1;
  if (args.flag("is_causal")) {
    return scores.where(scores.positions(last).with("le", {scores.positions(last - 1)}), -HUGE_VAL)
        .along("softmax", last);
  }
  if (in.size() == 3) return scores.along("softmax", last);
  if (broadcast_shapes(scores.shape(), in[3].shape()) != scores.shape()) {
    refuse("a mask of shape {} does not fit attention scores of shape {}", to_string(in[3].shape()),
           to_string(scores.shape()));
  }
  const Term masked = in[3].dtype() == DType::Bool ? scores.where(in[3], -HUGE_VAL) : scores + in[3];
  // A query that may see no key gives zeros, not NaN.
  const Term sees_a_key = masked.with_number("ne", -HUGE_VAL).over("any", {last}, true);
  return masked.where(sees_a_key, 0).along("softmax", last).where(sees_a_key, 0);
}

Term attention(const Terms& in, const Args& args) {
  check_attention(in, args);
  const Term& query = in[0];
  const auto prepared = [&](const Term& x) {
    return args.flag("enable_gqa") ? ungrouped(x.widened(), query) : x.widened();
  };
  const auto features = static_cast<double>(std::max<int64_t>(query.shape().back(), 1));
  const double scale = args.has("scale") ? args.real("scale") : 1 / std::sqrt(features);
  const Term keys = prepared(in[1]).call("transpose", {{"dim0", Scalar(-2)}, {"dim1", Scalar(-1)}});
  const Term scores = (query.widened() * scale).with("matmul", {keys});
  return attention_weights(scores, in, args).with("matmul", {prepared(in[2])}).to(query.dtype());
}

Expr ungrouped(Expr x, Expr query) {
  if (x.ndim() < heads_from_end || query.ndim() < heads_from_end) {
    require_whole(x, dims_between(std::max(x.ndim() - heads_from_end, 0), x.ndim() - 2));
    return x;
  }
  const int dim = x.ndim() - heads_from_end;
  const int query_dim = query.ndim() - heads_from_end;
  const formula::Extents heads{x.extent(dim), query.extent(query_dim)};
  if (x.formula->is_one(heads[0])) {
    require_whole(x, {dim});
    return x;
  }
  if (heads[0] != heads[1]) {
    formula::Extents shape = x.shape();
    const auto ratio = [](const Dims& two) { return two[1] / std::max<int64_t>(two[0], 1); };
    shape.insert(shape.begin() + dim + 1, x.formula->size_from(heads, "the ratio", ratio));
    x = merged(stretched(with_unit_dim(x, dim + 1), shape, 1U << static_cast<unsigned>(dim + 1)), dim, dim + 1);
  }
  require_aligned(x, dim, query, query_dim);
  return x;
}

Expr attention_formula(const Exprs& in, const Args& args) {
  const Expr query = in[0];
  const auto prepared = [&](Expr x) { return args.flag("enable_gqa") ? ungrouped(x, query) : x; };
  const Expr products = contract(query, "le", prepared(in[1]), "se", "ls");
  const Expr scores =
      args.has("scale") ? products * args.real("scale")
                        : products * map<functors::Rsqrt>(map<functors::Maximum>(count(query, {query.ndim() - 1}), 1));
  const int keys = scores.ndim() - 1;
  const bool hides = in.size() > 3 && in[3].dtype() == DType::Bool;
  Expr masked = scores;
  if (args.flag("is_causal")) {
    masked = where(map<functors::Le>(positions(scores, keys), positions(scores, keys - 1)), scores, -HUGE_VAL);
  } else if (in.size() > 3) {
    masked = hides ? where(in[3], scores, -HUGE_VAL) : converted(scores + in[3], query.dtype());
    require_same_shape(masked, scores);
  }
  Expr weights = softmax_over(masked, {keys});
  if (hides)
    weights = where(total(formula::Folding::Max, map<functors::Ne>(masked, -HUGE_VAL), {keys}, true), weights, 0);
  return contract(weights, "ls", prepared(in[2]), "sv", "lv");
}

/// No rule shards dimensions of two sizes, so sharded grouped heads are first repeated, each on its own rank.
bool groups_sharded_heads(const Terms& in, const Args& args) {
  const auto is_grouped = [&](const Term& x) { return head_count(x) != 1 && head_count(x) != head_count(in[0]); };
  return args.flag("enable_gqa") && in[0].ndim() >= heads_from_end && (is_grouped(in[1]) || is_grouped(in[2])) &&
         in[0].is_sharded({in[0].ndim() - heads_from_end});
}

Term attention_of_ungrouped(const Terms& in, const Args& args) {
  constexpr std::string_view op = "scaled_dot_product_attention";
  const Term keys = ungrouped(in[1], in[0]);
  const Term values = ungrouped(in[2], in[0]);
  return in.size() == 3 ? in[0].with(op, {keys, values}, args) : in[0].with(op, {keys, values, in[3]}, args);
}

}  // namespace

void declare_layers(Catalog& catalog) {
  catalog.add("softmax(Tensor self, int dim, dtype? dtype) like dim=-1")
      .forward(softmax_forward)
      .formula(softmax_formula)
      .gradient(softmax_gradient)
      .decompose(named_dim_is_sharded, softmax_by_sums)
      .reduction_length(named_count);
  catalog.add("log_softmax(Tensor self, int dim, dtype? dtype) like dim=-1")
      .defined_by(log_softmax, named_dim_is_sharded)
      .formula(log_softmax_formula)
      .reduction_length(named_count);
  declare_norm(catalog,
               "layer_norm(Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, Scalar eps=0.00001) "
               "like m,12 12 12 normalized_shape=[12]",
               layer_norm)
      .formula(normalization_formula<true>);
  declare_norm(
      catalog,
      "rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, Scalar? eps) like m,12 12 normalized_shape=[12]",
      rms_norm)
      .formula(normalization_formula<false>);
  catalog
      .add(
          "scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, "
          "Scalar dropout_p=0, bool is_causal=false, Scalar? scale, bool enable_gqa=false) like b,h,l,e b,h,s,e "
          "b,h,s,v")
      .defined_by(attention)
      .formula(attention_formula)
      .decompose(groups_sharded_heads, attention_of_ungrouped)
      .reduction_length([](const RuleCall& call) {
        const Dims& keys = call.inputs[1].shape();
        return keys.back() + keys[keys.size() - 2];
      })
      .rules([](RuleSet& rules) {
        // A causal mask counts from a rank's own first query.
        const std::string queries = rules.args.flag("is_causal") ? "." : "l";
        rules.shard({queries + ".", "..", ".e", queries + "."}, queries + "e");
        rules.linear(functors::third);
      });
}

}  // namespace shardsim::internal
