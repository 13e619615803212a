// Normalisations of a tensor [batch, channel, ...], with a weight and a bias for each channel.
#include "core/ops/declaration.hpp"

namespace shardsim::internal {
namespace {

void check_channels(std::string_view op, const Terms& in) {
  const Tensor x = in[0].outline();
  require_floating(op, x);
  if (x.ndim() < 2) refuse("{} needs a batch and channels, which shape {} lacks", op, to_string(x.shape()));
  for (size_t i = 1; i < in.size(); ++i) {
    const bool has_dtype =
        in[i].dtype() == in[1].dtype() && (in[i].dtype() == x.dtype() || in[i].dtype() == compute_type(x.dtype()));
    if (has_dtype && in[i].shape() == Dims{x.shape()[1]}) continue;
    refuse("{} of {} cannot take a weight or bias of {}", op, describe(x), describe(in[i].outline()));
  }
}

/// `x` ends in channels. This lines it up with those of a tensor of `ndim` dimensions.
Term against_channels(Term x, int ndim) {
  for (int d = 2; d < ndim; ++d) x = x.along("unsqueeze", x.ndim());
  return x;
}

/// `mean_of` averages over the elements that are normalised together, in a shape that broadcasts against them.
Term standardized(const Terms& in, const Args& args, const auto& mean_of) {
  const Term x = in[0].reduced().widened();
  const Term centred = x - mean_of(x);
  Term result = centred * (mean_of(centred.call("square")) + args.real("eps")).call("rsqrt");
  if (in.size() > 1) result = result * against_channels(in[1].reduced(), x.ndim());
  if (in.size() > 2) result = result + against_channels(in[2].reduced(), x.ndim());
  return result.to(in[0].dtype());
}

Expr standardized(const Exprs& in, const Args& args, const auto& mean_of) {
  const Expr x = in[0];
  for (size_t i = 1; i < in.size(); ++i) require_aligned(x, 1, in[i], 0);
  const Expr centred = x - mean_of(x);
  Expr result = centred * map<functors::Rsqrt>(mean_of(map<functors::Square>(centred)) + args.real("eps"));
  if (in.size() > 1) result = result * arranged(in[1], {1}, x.ndim());
  if (in.size() > 2) result = result + arranged(in[2], {1}, x.ndim());
  return converted(result, x.dtype());
}

Dims all_but_channels(int ndim) {
  Dims dims = dims_between(0, ndim);
  dims.erase(1);
  return dims;
}

Term batch_norm(const Terms& in, const Args& args) {
  check_channels("batch_norm", in);
  const Dims dims = all_but_channels(in[0].ndim());
  if (!args.flag("training")) refuse("batch_norm has no running statistics, so \"training\" must be true");
  if (!(args.real("eps") > 0)) refuse("the eps of batch_norm must be positive, not {}", args.real("eps"));
  if (count_over(in[0].shape(), dims) == 1) {
    refuse("batch_norm needs more than 1 value per channel, which shape {} does not have", to_string(in[0].shape()));
  }
  return standardized(in, args, [&](const Term& x) { return x.over("mean", dims, true).reduced(); });
}

Expr batch_norm_formula(const Exprs& in, const Args& args) {
  const Dims dims = all_but_channels(in[0].ndim());
  // A shard of these may have one value for each channel.
  require_whole(in[0], dims);
  return standardized(in, args, [&](Expr x) { return mean(x, dims, true); });
}

/// Each group's sum is added up from its channels' by their positions, which holds however the channels are sharded.
Term group_norm(const Terms& in, const Args& args) {
  check_channels("group_norm", in);
  const Dims shape = in[0].shape();
  const int64_t groups = args.integer("num_groups");
  if (groups <= 0 || shape[1] % groups != 0)
    refuse("group_norm cannot divide the channels of shape {} into {} groups", to_string(shape), groups);
  if (count_over(shape, dims_between(1, shape.size())) == 0)
    refuse("group_norm cannot take shape {}: only the batch dimension may be empty", to_string(shape));
  const Dims spatial = dims_between(2, shape.size());
  const int64_t width = shape[1] / groups;
  const Args by_width{{"other", Scalar(width)}, {"rounding_mode", std::string("floor")}};
  const Term group_of = in[0].flat_positions(1).call("div", by_width);
  const Args along_channels{{"dim", Scalar(1)}};
  return standardized(in, args, [&](const Term& x) {
    const Term of_channels = spatial.empty() ? x : x.over("sum", spatial);
    const Term none =
        of_channels.over("sum", {1}, true).call("zeros_like").call("expand", {{"size", Integers{shape[0], groups}}});
    const Term means = none.with("index_add", {group_of, of_channels}, along_channels).reduced() /
                       (width * count_over(shape, spatial));
    return against_channels(means.with("index_select", {group_of}, along_channels), shape.size());
  });
}

Expr group_norm_formula(const Exprs& in, const Args& args) {
  const int ndim = in[0].ndim();
  require_whole(in[0], dims_between(1, ndim));
  const Expr width = count(in[0], {1}) / args.scalar("num_groups");
  const Expr group_of = map<functors::DivFloor>(counting(*in[0].formula, in[0].extent(1)), width);
  const Expr own = arranged(group_of, {1}, ndim + 1);
  const Expr is_together = map<functors::Eq>(own, arranged(group_of, {2}, ndim + 1));
  return standardized(in, args, [&](Expr x) {
    return sum(where(is_together, with_unit_dim(mean(x, dims_between(2, ndim), true), 1), 0), {2}) / width;
  });
}

}  // namespace

void declare_channel_norms(Catalog& catalog) {
  catalog
      .add(
          "batch_norm(Tensor input, Tensor? weight, Tensor? bias, bool training=true, Scalar momentum=0.1, "
          "Scalar eps=0.00001) like n,c,3 c c")
      .defined_by(batch_norm, [](const Terms& in,
                                 const Args& /*args*/) { return in[0].is_sharded(all_but_channels(in[0].ndim())); })
      .formula(batch_norm_formula)
      .reduction_length([](const RuleCall& call) {
        return count_over(call.inputs[0].shape(), all_but_channels(call.inputs[0].ndim()));
      });
  catalog
      .add(
          "group_norm(Tensor input, int num_groups, Tensor? weight, Tensor? bias, Scalar eps=0.00001) like n,6,l 6 6 "
          "num_groups=2")
      .defined_by(group_norm,
                  [](const Terms& in, const Args& /*args*/) { return in[0].is_sharded(dims_between(1, in[0].ndim())); })
      .formula(group_norm_formula)
      .reduction_length([](const RuleCall& call) {
        return count_over(call.inputs[0].shape(), dims_between(1, call.inputs[0].ndim())) /
               call.args.integer("num_groups");
      });
}

}  // namespace shardsim::internal
