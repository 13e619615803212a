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
