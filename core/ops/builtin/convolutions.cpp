// `conv1d` and `conv2d`. Their internal form has the groups as a dimension, so that they can be sharded, and takes
// empty channels: an input [batch, group, channel, ...], a weight [group, filter, channel, ...] and a bias [group,
// filter].
#include "core/ops/declaration.hpp"
#include "core/ops/sliding.hpp"

namespace shardsim::internal {
namespace {

/// The dimensions before the spatial ones, in the internal form.
constexpr int conv_lead = 3;

Slide conv_slide(const Args& args, int spatial, int axis, int64_t size) {
  const std::string op = fmt::format("conv{}d", spatial);
  Slide slide{size, for_each_spatial_dim(op, args, "stride", spatial, 1)[axis],
              for_each_spatial_dim(op, args, "dilation", spatial, 1)[axis]};
  check_shape({slide.size, slide.dilation});
  const auto* const word = std::get_if<std::string>(&args.value("padding"));
  if (word == nullptr) {
    slide.before = slide.after = for_each_spatial_dim(op, args, "padding", spatial, 0)[axis];
  } else if (*word == "same") {
    if (slide.stride != 1) refuse("{} does not take the padding \"same\" with a stride of {}", op, slide.stride);
    slide.before = (slide.span() - 1) / 2;
    slide.after = slide.span() - 1 - slide.before;
  }
  return slide;
}

/// A call in the internal form, as one matrix product for each group.
class Convolution {
 public:
  Convolution(Operands in, const Args& args) : x_(in[0]), weight_(in[1]), spatial_(weight_.ndim() - conv_lead) {
    output_shape_ = {weight_.shape()[0], weight_.shape()[1], x_.shape()[0]};
    for (int axis = 0; axis < spatial_; ++axis) {
      slides_.push_back(conv_slide(args, spatial_, axis, weight_.shape()[conv_lead + axis]));
      output_shape_.push_back(slides_.back().count(x_.shape()[conv_lead + axis]));
    }
    check_shape(output_shape_);
    depth_ = count_over(weight_.shape(), dims_between(2, weight_.ndim()));
    places_ = count_over(output_shape_, dims_between(2, output_shape_.size()));
  }

  const Slides& slides() const { return slides_; }

  /// In the compute type.
  Tensor result() const { return batch_first(reshape(matrix_product(filters(), patches()), output_shape_)); }

  Tensor input_gradient(const Tensor& grad) const {
    Dims shape{x_.shape()[1], x_.shape()[2]};
    for (const Slide& slide : slides_) shape.push_back(slide.size);
    for (int d = 2; d < output_shape_.size(); ++d) shape.push_back(output_shape_[d]);
    const Tensor of_patches = reshape(matrix_product(transpose(filters(), 1, 2), by_filter(grad)), shape);
    const Dims order = spatial_ == 1 ? Dims{3, 0, 1, 4, 2} : Dims{4, 0, 1, 5, 6, 2, 3};
    return windows_summed_back(permute(of_patches, order), x_.shape(), slides_);
  }

  Tensor weight_gradient(const Tensor& grad) const {
    return reshape(matrix_product(by_filter(grad), transpose(patches(), 1, 2)), weight_.shape());
  }

 private:
  static Tensor batch_first(const Tensor& x) { return transpose(transpose(x, 1, 2), 0, 1); }
  /// [group, filter, depth].
  Tensor filters() const { return reshape(weight_, {output_shape_[0], output_shape_[1], depth_}); }
  /// [group, depth, place].
  Tensor patches() const {
    const Dims order = spatial_ == 1 ? Dims{1, 2, 4, 0, 3} : Dims{1, 2, 5, 6, 0, 3, 4};
    return reshape(permute(windows_of(x_, slides_, 0), order), {output_shape_[0], depth_, places_});
  }
  /// [group, filter, place].
  Tensor by_filter(const Tensor& grad) const {
    return reshape(transpose(transpose(grad, 0, 1), 1, 2), {output_shape_[0], output_shape_[1], places_});
  }

  Tensor x_;
  Tensor weight_;
  int spatial_;
  Slides slides_;
  /// [group, filter, batch, ...].
  Dims output_shape_;
  int64_t depth_ = 0;
  int64_t places_ = 0;
};

Tensor grouped_conv(Operands in, const Args& args) {
  const Tensor result = Convolution(in, args).result();
  if (in.size() == 2) return cast(result, in[0].dtype());
  Tensor bias = widened(in[2]);
  while (bias.ndim() < result.ndim() - 1) bias = unsqueeze(bias, bias.ndim());
  return cast(result + bias, in[0].dtype());
}

Tensor grouped_conv_gradient(const GradientCall& call, size_t input) {
  const Tensor& grad = call.output_grads[0];
  if (input == 0) return Convolution(call.inputs, call.args).input_gradient(grad);
  if (input == 1) return Convolution(call.inputs, call.args).weight_gradient(grad);
  Dims dims = dims_between(conv_lead, grad.ndim());
  dims.insert(0, 0);
  return fold_dims(Fold::Sum, grad, dims, false);
}

/// Its terms are [batch, group, filter, channel], the windows, and the places in one.
Expr grouped_conv_formula(const Exprs& in, const Args& args) {
  const Expr weight = in[1];
  const int spatial = weight.ndim() - conv_lead;
  require_aligned(in[0], 1, weight, 0);
  require_aligned(in[0], 2, weight, 2);
  require_whole(weight, dims_between(conv_lead, weight.ndim()));
  Expr x = in[0];
  Dims targets{1, 2, 3};
  Dims summed{3};
  for (int axis = 0; axis < spatial; ++axis) {
    const auto slide_for = [&](int64_t size) { return conv_slide(args, spatial, axis, size); };
    x = windows_along(x, conv_lead + axis, weight.extent(conv_lead + axis), slide_for, false);
    targets.push_back(x.ndim());
    summed.push_back(x.ndim());
  }
  const Expr patches = with_unit_dim(x, 2);
  const Expr result = sum(patches * arranged(weight, targets, patches.ndim()), summed);
  if (in.size() == 2) return result;
  require_aligned(in[2], 0, weight, 0);
  require_aligned(in[2], 1, weight, 1);
  return result + arranged(in[2], {1, 2}, result.ndim());
}

/// Turns the shapes of a user's call into those of the internal form, and back.
struct GroupedShapes {
  GroupedShapes(const Dims& x, const Dims& weight, const Args& args)
      : groups(args.integer("groups")), has_batch(x.size() == weight.size()) {}

  /// The output's is found as the input's is.
  Dims of_operand(size_t operand, Dims shape) const {
    if (operand == 0 && !has_batch) shape.insert(0, 1);
    const int channels = operand == 0 ? 1 : 0;
    shape[channels] /= groups;
    shape.insert(channels, groups);
    return shape;
  }
  Dims of_output(Dims shape) const {
    shape[2] *= groups;
    shape.erase(1);
    if (!has_batch) shape.erase(0);
    return shape;
  }
  Tensors of_operands(Operands in) const {
    Tensors grouped;
    for (const Tensor& x : in) grouped.push_back(reshape(x, of_operand(grouped.size(), x.shape())));
    return grouped;
  }

  int64_t groups;
  bool has_batch;
};

void check_conv(std::string_view op, int spatial, Operands in, int64_t groups) {
  const Dims& x = in[0].shape();
  const Dims& weight = in[1].shape();
  if (x.size() != spatial + 1 && x.size() != spatial + 2) {
    refuse("{} needs an input of {} or {} dimensions, not shape {}", op, spatial + 1, spatial + 2, to_string(x));
  }
  if (weight.size() != spatial + 2 || weight.contains(0)) {
    refuse("{} needs a weight of {} dimensions, none of them empty, not shape {}", op, spatial + 2, to_string(weight));
  }
  if (groups <= 0 || weight[0] % groups != 0)
    refuse("{} cannot divide a weight of shape {} into {} groups", op, to_string(weight), groups);
  const int channel_dim = x.size() - spatial - 1;
  if (x[channel_dim] != weight[1] * groups) {
    refuse("{} with a weight of shape {} and {} group(s) needs {} channels, which shape {} does not have", op,
           to_string(weight), groups, weight[1] * groups, to_string(x));
  }
  if (count_over(x, dims_between(channel_dim, x.size())) == 0)
    refuse("{} cannot take shape {}: only the batch dimension may be empty", op, to_string(x));
  if (in.size() > 2 && in[2].shape() != Dims{weight[0]}) {
    refuse("{} with a weight of shape {} cannot take a bias of shape {}", op, to_string(weight),
           to_string(in[2].shape()));
  }
  for (const Tensor& operand : in) {
    if (operand.dtype() == in[0].dtype() && operand.dtype() != DType::Bool) continue;
    refuse("{} needs one dtype, other than bool, not {} and {}", op, describe(in[0]), describe(operand));
  }
}

template <int spatial>
Tensor conv(Operands in, const Args& args) {
  constexpr std::string_view op = spatial == 1 ? "conv1d" : "conv2d";
  check_conv(op, spatial, in, args.integer("groups"));
  const GroupedShapes shapes(in[0].shape(), in[1].shape(), args);
  const Tensors grouped = shapes.of_operands(in);
  require_a_window(op, in[0], Convolution(grouped, args).slides());
  const Tensor result = grouped_conv(grouped, args);
  return reshape(result, shapes.of_output(result.shape()));
}

Tensor conv_gradient(const GradientCall& call, size_t input) {
  const GroupedShapes shapes(call.inputs[0].shape(), call.inputs[1].shape(), call.args);
  const Tensors grouped = shapes.of_operands(call.inputs);
  const Tensors grads = shapes.of_operands(call.output_grads);
  return reshape(grouped_conv_gradient({grouped, {}, grads, call.args, call.wanted}, input),
                 call.inputs[input].shape());
}

/// With several groups, each filter is written as a group of its own, which reads its window of the channels.
Expr conv_formula(const Exprs& in, const Args& args) {
  const Expr weight = in[1];
  const bool has_batch = in[0].ndim() == weight.ndim();
  const int64_t groups = args.integer("groups");
  const int unit_dim = groups == 1 ? 0 : 1;
  Expr x = has_batch ? in[0] : with_unit_dim(in[0], 0);
  require_nonempty(weight, 0);
  require_nonempty(weight, 1);
  if (groups == 1) {
    x = with_unit_dim(x, 1);
  } else {
    const auto start = [groups, filters = weight.extent(0).number()](int64_t filter, int64_t channels) {
      return filter / (filters / groups) * (channels / groups);
    };
    Dims targets = dims_between(1, x.ndim() + 1);
    targets[0] = 0;
    targets[1] = 1;
    targets.push_back(2);
    x = arranged(windows(x, 1, weight.extent(0), weight.extent(1), {"the first channel of the group of {}", start}),
                 targets, targets.size());
  }
  Exprs grouped{x};
  for (size_t i = 1; i < in.size(); ++i) grouped.push_back(with_unit_dim(in[i], unit_dim));
  return without_unit_dims(grouped_conv_formula(grouped, args), has_batch ? Dims{1 + unit_dim} : Dims{0, 1 + unit_dim});
}

bool conv_channels_are_sharded(const Terms& in, const Args& /*args*/) {
  return in[0].is_sharded({in[0].ndim() == in[1].ndim() ? 1 : 0}) || in[1].is_sharded({0, 1});
}

Term conv_by_groups(const Terms& in, const Args& args) {
  const GroupedShapes shapes(in[0].shape(), in[1].shape(), args);
  const auto in_shape = [](const Term& x, const Dims& shape) {
    return x.call("reshape", {{"shape", Integers(shape.begin(), shape.end())}});
  };
  Terms grouped;
  for (const Term& x : in) grouped.push_back(in_shape(x, shapes.of_operand(grouped.size(), x.shape())));
  const Args sliding{
      {"stride", args.value("stride")}, {"padding", args.value("padding")}, {"dilation", args.value("dilation")}};
  const Term result = in.size() == 2 ? grouped[0].with("_grouped_conv", {grouped[1]}, sliding)
                                     : grouped[0].with("_grouped_conv", {grouped[1], grouped[2]}, sliding);
  return in_shape(result, shapes.of_output(result.shape()));
}

template <int filter_dims>
int64_t terms_in_conv(const RuleCall& call) {
  return count_over(call.inputs[1].shape(), dims_between(filter_dims, call.inputs[1].ndim())) + 1;
}

}  // namespace

void declare_convolutions(Catalog& catalog) {
  constexpr std::string_view parameters =
      "Tensor input, Tensor weight, Tensor? bias, int[] stride=1, int[]|{valid|same} padding=0, int[] dilation=1";
  const auto add = [&](std::string_view name, std::string_view example) {
    return catalog.add(fmt::format("{}({}, int groups=1) like {}", name, parameters, example))
        .formula(conv_formula)
        .gradient(conv_gradient)
        .decompose(conv_channels_are_sharded, conv_by_groups)
        .reduction_length(terms_in_conv<1>);
  };
  add("conv1d", "n,c,6 o,c,3").forward(conv<1>);
  add("conv2d", "n,c,4,4 o,c,2,2").forward(conv<2>);
  catalog.add(fmt::format("_grouped_conv({})", parameters))
      .forward(grouped_conv)
      .formula(grouped_conv_formula)
      .gradient(grouped_conv_gradient)
      .reduction_length(terms_in_conv<2>);
}

}  // namespace shardsim::internal
