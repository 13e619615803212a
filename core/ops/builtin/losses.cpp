#include "core/ops/declaration.hpp"
#include "core/ops/registry.hpp"

namespace shardsim::internal {
namespace {

/// Applies "reduction", where a mean divides by the number of losses.
Term reduced_loss(const Term& losses, const Args& args) {
  const std::string& reduction = args.word("reduction");
  return reduction == "none" ? losses : losses.call(reduction);
}

Expr reduced_loss(Expr losses, const Args& args) {
  const std::string& reduction = args.word("reduction");
  const Dims all = dims_between(0, losses.ndim());
  return reduction == "none" ? losses : reduction == "sum" ? sum(losses, all) : mean(losses, all);
}

bool any_is_sharded(const Terms& in, const Args& /*args*/) { return in[0].is_sharded() || in[1].is_sharded(); }

Term mse_loss(const Terms& in, const Args& args) {
  const DType dtype = promote(in[0].dtype(), in[1].dtype());
  require_floating("mse_loss", Tensor::abstract(in[0].shape(), dtype));
  return reduced_loss((in[0].to(compute_type(dtype)) - in[1].to(compute_type(dtype))).call("square"), args).to(dtype);
}

Expr mse_formula(const Exprs& in, const Args& args) {
  const DType dtype = promote(in[0].dtype(), in[1].dtype());
  return reduced_loss(map<functors::Square>(converted(in[0], dtype) - converted(in[1], dtype)), args);
}

/// As `derive_rules`, but the dimensions of the first operand come first.
void mse_rules(RuleSet& rules) {
  const bool averages = rules.args.word("reduction") == "mean";
  rules.shard(
      {""}, "",
      averages ? Contraction{Placement::partial(Reduction::Avg), Condition::Even} : Contraction{Placement::partial()});
}

Term smooth_l1_loss(const Terms& in, const Args& args) {
  const DType dtype = promote(in[0].dtype(), in[1].dtype());
  require_floating("smooth_l1_loss", Tensor::abstract(in[0].shape(), dtype));
  const double beta = args.real("beta");
  if (!(beta >= 0)) refuse("smooth_l1_loss does not support a negative beta, such as {}", beta);
  const Term gaps = (in[0].to(compute_type(dtype)) - in[1].to(compute_type(dtype))).reduced().call("abs");
  if (beta == 0) return reduced_loss(gaps, args).to(dtype);
  const Term is_near = gaps.with_number("lt", beta);
  const Term curved = gaps.where(is_near, 0).call("square") * 0.5 / beta;
  return reduced_loss(is_near.with("where", {curved, gaps + -0.5 * beta}), args).to(dtype);
}

Expr smooth_l1_formula(const Exprs& in, const Args& args) {
  const DType dtype = promote(in[0].dtype(), in[1].dtype());
  const double beta = args.real("beta");
  const Expr x = converted(in[0], dtype);
  const Expr gaps = map<functors::Abs>(x - converted(in[1], dtype));
  if (beta == 0) return reduced_loss(gaps, args);
  const Expr is_near = map<functors::Lt>(gaps, beta);
  const Expr curved = map<functors::Square>(gaps) * 0.5 / beta;
  return reduced_loss(map<functors::Where>(is_near, curved, gaps - 0.5 * beta), args);
}

Term kl_div(const Terms& in, const Args& args) {
  for (const Term& operand : in) require_floating("kl_div", operand.outline());
  const DType dtype = promote(in[0].dtype(), in[1].dtype());
  // Pieces of a sum that were weighted one by one could overflow where their total does not.
  const Term x = in[0].reduced().widened();
  const Term target = in[1].reduced().widened();
  const bool has_logs = args.flag("log_target");
  const Term weights = has_logs ? target.call("exp") : target;
  const Term logs = has_logs ? target : target.where(target.with_number("ne", 0), 1).call("log");
  const Term losses = weights * (logs - x);
  if (args.word("reduction") != "batchmean") return reduced_loss(losses, args).to(dtype);
  return (losses.call("sum") / (x.ndim() > 0 ? x.shape()[0] : 1)).to(dtype);
}

Expr kl_div_formula(const Exprs& in, const Args& args) {
  const Expr target = in[1];
  const bool has_logs = args.flag("log_target");
  const Expr weights = has_logs ? map<functors::Exp>(target) : target;
  const Expr logs = has_logs ? target : map<functors::Log>(where(map<functors::Ne>(target, 0), target, 1));
  const Expr losses = weights * (logs - in[0]);
  if (args.word("reduction") != "batchmean") return reduced_loss(losses, args);
  const Expr all = sum(losses, dims_between(0, losses.ndim()));
  return in[0].ndim() > 0 ? all / count(in[0], {0}) : all;
}

/// The operands of `binary_cross_entropy_with_logits` that are its weights; 0 for one that is not a tensor.
struct BinaryWeights {
  BinaryWeights(size_t count, const Args& args) {
    size_t next = 2;
    if (!args.has("weight") && next < count) weight = next++;
    if (!args.has("pos_weight") && next < count) pos_weight = next++;
    if (next < count) refuse("binary_cross_entropy_with_logits is given a weight both in \"in\" and in \"args\"");
  }

  size_t weight = 0;
  size_t pos_weight = 0;
};

Term binary_cross_entropy(const Terms& in, const Args& args) {
  constexpr std::string_view op = "binary_cross_entropy_with_logits";
  const Dims shape = in[0].shape();
  for (size_t i = 0; i < in.size(); ++i) {
    if (i < 2) require_floating(op, in[i].outline());
    if ((i < 2 ? in[i].shape() : broadcast_shapes(shape, in[i].shape())) == shape) continue;
    refuse("{} of shape {} cannot take a {} of shape {}", op, to_string(shape), i == 1 ? "target" : "weight",
           to_string(in[i].shape()));
  }
  const BinaryWeights weights(in.size(), args);
  const Term x = in[0].reduced().widened();
  const Term target = in[1].reduced().widened();
  // As two terms of one sign, which do not cancel.
  Term gains = target * x.call("logsigmoid");
  if (weights.pos_weight != 0) gains = gains * in[weights.pos_weight];
  if (args.has("pos_weight")) gains = gains * args.scalar("pos_weight");
  const Term misses = target + -1;
  Term losses = misses * x.call("neg").call("logsigmoid") - gains;
  if (weights.weight != 0) losses = losses * in[weights.weight];
  if (args.has("weight")) losses = losses * args.scalar("weight");
  return reduced_loss(losses, args).to(in[1].dtype());
}

Expr binary_cross_entropy_formula(const Exprs& in, const Args& args) {
  const BinaryWeights weights(in.size(), args);
  const Expr x = in[0];
  require_same_shape(x, in[1]);
  Expr gains = in[1] * map<functors::LogSigmoid>(x);
  if (weights.pos_weight != 0) gains = gains * in[weights.pos_weight];
  if (args.has("pos_weight")) gains = gains * args.scalar("pos_weight");
  const Expr misses = in[1] - 1;
  Expr losses = misses * map<functors::LogSigmoid>(map<functors::Neg>(x)) - gains;
  if (weights.weight != 0) losses = losses * in[weights.weight];
  if (args.has("weight")) losses = losses * args.scalar("weight");
  require_same_shape(losses, x);
  return converted(reduced_loss(losses, args), in[1].dtype());
}

int class_dim(int ndim) { return ndim == 1 ? 0 : 1; }

void check_classes(std::string_view op, const Terms& in, bool probabilities) {
  const Tensor scores = in[0].outline();
  require_floating(op, scores);
  if (scores.ndim() == 0) refuse("{} needs a dimension of classes, which shape [] lacks", op);
  const int dim = class_dim(scores.ndim());
  const Tensor target = in[1].outline();
  const bool fits =
      probabilities ? is_floating(target.dtype())
                    : target.dtype() == DType::Int64 && target.shape() == reduced_shape(scores.shape(), {dim}, false);
  if (!fits) refuse("{} of {} cannot take a target of {}", op, describe(scores), describe(target));
  if (in.size() > 2 &&
      (in[2].shape() != Dims{scores.shape()[dim]} || (!probabilities && in[2].dtype() != scores.dtype()))) {
    refuse("{} of {} cannot take class weights of {}", op, describe(scores), describe(in[2].outline()));
  }
}

/// `x` times the class weights, if there are any.
Term class_weighted(const Term& x, const Terms& in) {
  if (in.size() == 2) return x;
  Term weights = in[2];
  for (int later = class_dim(x.ndim()) + 1; later < x.ndim(); ++later) weights = weights.along("unsqueeze", 1);
  return x * weights;
}

/// The loss of log-probabilities against class indices.
Term index_loss(const Term& logs, const Terms& in, const Args& args, double smoothing) {
  const int dim = class_dim(logs.ndim());
  const Term target = in[1].reduced();
  const Term counts = target.with_number("ne", args.integer("ignore_index"));
  const Term classes = target.where(counts, 0);
  Term gains = logs.with("gather", {classes.along("unsqueeze", dim)}, {{"dim", Scalar(dim)}}).along("squeeze", dim);
  Term weights = counts.to(logs.dtype());
  if (in.size() > 2) {
    weights = in[2]
                  .widened()
                  .along("unsqueeze", 1)
                  .with("embedding", {classes})
                  .along("squeeze", classes.ndim())
                  .reduced()
                  .where(counts, 0);
    gains = gains * weights;
  }
  if (smoothing > 0) {
    const double share = smoothing / static_cast<double>(logs.shape()[dim]);
    gains = gains * (1 - smoothing) + class_weighted(logs, in).over("sum", {dim}) * share;
  }
  const Term losses = gains.call("neg").where(counts, 0);
  return args.word("reduction") == "mean" ? losses.call("sum") / weights.call("sum").reduced()
                                          : reduced_loss(losses, args);
}

Term nll_loss(const Terms& in, const Args& args) {
  check_classes("nll_loss", in, false);
  return index_loss(in[0].widened(), in, args, 0).to(in[0].dtype());
}

Term cross_entropy(const Terms& in, const Args& args) {
  const bool probabilities = in[0].shape() == in[1].shape();
  check_classes("cross_entropy", in, probabilities);
  const double smoothing = args.real("label_smoothing");
  if (!(smoothing >= 0 && smoothing <= 1)) refuse("label_smoothing must be from 0 to 1, not {}", smoothing);
  if (probabilities && args.integer("ignore_index") >= 0) refuse("ignore_index needs class indices as the target");
  const int dim = class_dim(in[0].ndim());
  const Term logs = in[0].widened().along("log_softmax", dim);
  if (!probabilities) return index_loss(logs, in, args, smoothing).to(in[0].dtype());
  Term target = in[1].widened();
  if (smoothing > 0) target = target * (1 - smoothing) + smoothing / static_cast<double>(logs.shape()[dim]);
  DType dtype = DType::Bool;
  for (const Term& operand : in) dtype = promote(dtype, operand.dtype());
  return reduced_loss(class_weighted(logs * target, in).over("sum", {dim}).call("neg"), args).to(dtype);
}

Expr class_weighted(Expr x, const Exprs& in) {
  if (in.size() == 2) return x;
  const int dim = class_dim(x.ndim());
  require_aligned(x, dim, in[2], 0);
  return x * arranged(in[2], {0}, x.ndim() - dim);
}

Expr index_loss(Expr logs, const Exprs& in, const Args& args, double smoothing) {
  const int dim = class_dim(logs.ndim());
  const Expr counts = map<functors::Ne>(in[1], args.scalar("ignore_index"));
  const Expr classes = where(counts, in[1], 0);
  Expr gains = without_unit_dims(elements_at(logs, dim, with_unit_dim(classes, dim)), {dim});
  const Expr weights = in.size() > 2 ? where(counts, rows_at(in[2], 0, classes), 0) : converted(counts, logs.dtype());
  if (in.size() > 2) gains = gains * weights;
  if (smoothing > 0) gains = gains * (1 - smoothing) + mean(class_weighted(logs, in), {dim}) * smoothing;
  const Expr losses = where(counts, map<functors::Neg>(gains), 0);
  const Dims all = dims_between(0, losses.ndim());
  return args.word("reduction") == "mean" ? sum(losses, all) / sum(weights, all) : reduced_loss(losses, args);
}

Expr cross_entropy_formula(const Exprs& in, const Args& args) {
  const int dim = class_dim(in[0].ndim());
  const Expr logs = builtin("log_softmax").formula({{in[0]}, {{"dim", Scalar(dim)}}, 1})[0];
  const double smoothing = args.real("label_smoothing");
  if (in[1].ndim() != in[0].ndim()) return index_loss(logs, in, args, smoothing);
  require_same_shape(logs, in[1]);
  const Expr target =
      smoothing > 0 ? in[1] * (1 - smoothing) + map<functors::Reciprocal>(count(logs, {dim})) * smoothing : in[1];
  return reduced_loss(map<functors::Neg>(sum(class_weighted(logs * target, in), {dim})), args);
}

/// A mean has no rule: it divides by the weight of the targets that count, which differs from rank to rank.
void class_loss_rules(RuleSet& rules) {
  const int dim = class_dim(rules.inputs[0].ndim());
  const std::string scores = factors(rules.inputs[0].ndim(), {dim});
  const std::string samples = without(scores, {dim});
  std::optional<Contraction> contraction;
  if (rules.args.word("reduction") == "sum") contraction = Contraction{Placement::partial()};
  rules.shard({scores, is_floating(rules.inputs[1].dtype()) ? scores : samples, "."}, samples, contraction);
}

int64_t terms_in_loss(const RuleCall& call) {
  return std::max(call.inputs[0].numel(), call.inputs[1].numel()) / std::max<int64_t>(call.outputs[0].numel(), 1);
}

}  // namespace

void declare_losses(Catalog& catalog) {
  catalog.add("mse_loss(Tensor self, Tensor target, {none|mean|sum} reduction=mean)")
      .defined_by(mse_loss, any_is_sharded)
      .formula(mse_formula)
      .reduction_length(terms_in_loss)
      .rules(mse_rules);
  const auto add_elementwise = [&](std::string_view signature, Declaration::Definition definition) {
    return catalog.add(signature).defined_by(definition, any_is_sharded).reduction_length(terms_in_loss);
  };
  add_elementwise("smooth_l1_loss(Tensor self, Tensor target, {none|mean|sum} reduction=mean, Scalar beta=1)",
                  smooth_l1_loss)
      .formula(smooth_l1_formula);
  add_elementwise(
      "kl_div(Tensor self, Tensor target, {none|mean|sum|batchmean} reduction=mean, bool log_target=false) "
      "like m,n {shape:[m,n],range:[0,2]}",
      kl_div)
      .formula(kl_div_formula);
  add_elementwise(
      "binary_cross_entropy_with_logits(Tensor self, Tensor target, Operand weight, Operand pos_weight, "
      "{none|mean|sum} reduction=mean)",
      binary_cross_entropy)
      .formula(binary_cross_entropy_formula);
  catalog
      .add(
          "nll_loss(Tensor self, Tensor target, Tensor? weight, {none|mean|sum} reduction=mean, int ignore_index=-100) "
          "like n,c {shape:[n],dtype:int64,range:[0,c]}")
      .defined_by(nll_loss, any_is_sharded)
      .formula([](const Exprs& in, const Args& args) { return index_loss(in[0], in, args, 0); })
      .reduction_length(terms_in_loss)
      .rules([](RuleSet& rules) {
        class_loss_rules(rules);
        rules.linear();
      });
  catalog
      .add(
          "cross_entropy(Tensor self, Tensor target, Tensor? weight, {none|mean|sum} reduction=mean, "
          "int ignore_index=-100, Scalar label_smoothing=0) like n,c {shape:[n],dtype:int64,range:[0,c]}")
      .defined_by(cross_entropy, any_is_sharded)
      .formula(cross_entropy_formula)
      .reduction_length(terms_in_loss)
      .rules(class_loss_rules);
}

}  // namespace shardsim::internal
