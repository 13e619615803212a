// `max_pool2d` and `avg_pool2d`. Each has an internal form that also takes no channels, for an empty shard.
#include "core/ops/declaration.hpp"
#include "core/ops/indices.hpp"
#include "core/ops/sliding.hpp"

namespace shardsim::internal {
namespace {

Slides pool_slides(std::string_view op, const Args& args) {
  const Integers sizes = for_each_spatial_dim(op, args, "kernel_size", 2, 1);
  const bool has_stride = args.has("stride") && !args.integers("stride").empty();
  const Integers strides = has_stride ? for_each_spatial_dim(op, args, "stride", 2, 1) : sizes;
  const Integers dilations = args.has("dilation") ? for_each_spatial_dim(op, args, "dilation", 2, 1) : Integers{1, 1};
  const Integers pads = for_each_spatial_dim(op, args, "padding", 2, 0);
  Slides slides;
  for (size_t axis = 0; axis < 2; ++axis) {
    if (pads[axis] > sizes[axis] / 2)
      refuse("{}: a padding of {} is more than half the kernel size of {}", op, pads[axis], sizes[axis]);
    slides.push_back({sizes[axis], strides[axis], dilations[axis], pads[axis], pads[axis], args.flag("ceil_mode")});
  }
  return slides;
}

void check_pooled(std::string_view op, const Tensor& x, const Args& args) {
  if (x.ndim() < 3 || x.ndim() > 4 || count_over(x.shape(), dims_between(x.ndim() - 3, x.ndim())) == 0) {
    refuse("{} needs 3 dimensions that are not empty, after any batch, not shape {}", op, to_string(x.shape()));
  }
  require_a_window(op, x, pool_slides(op, args));
}

Dims last_two_dims(int ndim) { return dims_between(ndim - 2, ndim); }

Tensor folded_windows(Fold fold, const Tensor& windows, bool keep = false) {
  // The fold would copy them anyway, but unseen by an estimate of memory.
  return fold_dims(fold, contiguous(windows), last_two_dims(windows.ndim()), keep);
}

Expr pooled_windows(Expr x, const Slides& slides, Scalar fill) {
  const int first = x.ndim() - 2;
  for (int axis = 0; axis < 2; ++axis) {
    x = windows_along(x, first + axis, slides[axis].size, [&](int64_t /*size*/) { return slides[axis]; }, fill);
  }
  return x;
}

Scalar below_all(DType dtype) { return is_floating(dtype) ? Scalar(-HUGE_VAL) : Scalar(facts_of(dtype).lowest); }

/// In its plane, the place of each window's first maximum, or of its last NaN. For a window that has only padding, the
/// number of places.
Tensor places_of_maxima(const Tensor& x, const Slides& slides) {
  const Dims plane{x.shape()[x.ndim() - 2], x.shape().back()};
  const Scalar outside = product(plane);
  const Tensor places = windows_of(reshape(arange(product(plane), x.device()), plane), slides, outside);
  const Tensor windows = windows_of(x, slides, below_all(x.dtype()));
  const Tensor is_largest = apply<functors::Eq>(windows, folded_windows(Fold::Max, windows, true));
  const Tensor first = folded_windows(Fold::Min, apply<functors::Where>(is_largest, places, outside));
  const Tensor last_nan =
      folded_windows(Fold::Max, apply<functors::Where>(apply<functors::IsNan>(windows), places, -1));
  return apply<functors::Where>(apply<functors::Ge>(last_nan, 0), last_nan, first);
}

struct MaxPool {
  static constexpr std::string_view name = "max_pool2d";
  static constexpr std::string_view params = "int[] dilation=1, bool ceil_mode=false, bool return_indices=false";

  static Tensors forward(Operands in, const Args& args) {
    const Tensor& x = in[0];
    if (x.dtype() == DType::Bool) refuse("max_pool2d does not take {}", describe(x));
    const Slides slides = pool_slides(name, args);
    Tensors results = list_of(folded_windows(Fold::Max, windows_of(x, slides, below_all(x.dtype()))));
    if (args.flag("return_indices")) results.push_back(places_of_maxima(x, slides));
    return results;
  }

  static Tensor gradient(const Tensor& x, const Tensor& grad, const Args& args) {
    const int64_t planes = count_over(x.shape(), dims_between(0, x.ndim() - 2));
    const int64_t area = count_over(x.shape(), last_two_dims(x.ndim()));
    const Dims flat{planes, count_over(grad.shape(), last_two_dims(x.ndim()))};
    const Tensor places = reshape(places_of_maxima(x, pool_slides(name, args)), flat);
    const Tensor sums = scatter_add(expand(zeros({}, grad), {planes, area + 1}), 1, places, reshape(grad, flat));
    return reshape(narrow(sums, 1, 0, area), x.shape());
  }

  static Exprs formula(Expr x, const Args& args) {
    using formula::Folding;
    const Slides slides = pool_slides(name, args);
    const Expr windows = pooled_windows(x, slides, below_all(x.dtype()));
    const Dims within = last_two_dims(windows.ndim());
    const Expr largest = fold(Folding::Max, windows, within);
    if (!args.flag("return_indices")) return {largest};
    const Expr places = pooled_windows(row_major_positions(x, last_two_dims(x.ndim())), slides, limits::elements);
    const Expr is_largest = map<functors::Eq>(windows, arranged(largest, dims_between(0, x.ndim()), windows.ndim()));
    return {largest, fold(Folding::Min, where(is_largest, places, limits::elements), within)};
  }
};

struct AveragePool {
  static constexpr std::string_view name = "avg_pool2d";
  static constexpr std::string_view params = "bool ceil_mode=false, bool count_include_pad=true, int? divisor_override";

  /// What each window's sum is divided by. What hangs over the padding never counts.
  static Tensor divisors(const Dims& shape, Device* device, const Args& args) {
    if (args.has("divisor_override")) return full({}, args.scalar("divisor_override"), DType::Int64, device);
    Tensors counts;
    for (const Slide& slide : pool_slides(name, args)) {
      const int64_t length = shape[shape.size() - 2 + static_cast<int>(counts.size())];
      const int64_t margin = args.flag("count_include_pad") ? slide.before : 0;
      const Tensor starts =
          apply<functors::Sub>(arange(slide.count(length), device) * slide.stride, Scalar(slide.before), 1);
      counts.push_back(
          apply<functors::Minimum>(apply<functors::Add>(starts, Scalar(slide.size), 1), Scalar(length + margin)) -
          apply<functors::Maximum>(starts, Scalar(-margin)));
    }
    return unsqueeze(counts[0], 1) * counts[1];
  }

  static Tensors forward(Operands in, const Args& args) {
    const Tensor& x = in[0];
    if (x.dtype() != DType::Int64) require_floating(name, x);
    if (args.has("divisor_override") && args.integer("divisor_override") == 0)
      refuse("the divisor of avg_pool2d must not be zero");
    const Tensor sums = folded_windows(Fold::Sum, windows_of(widened(x), pool_slides(name, args), 0));
    const Tensor by = divisors(x.shape(), x.device(), args);
    return list_of(is_floating(x.dtype()) ? cast(apply<functors::Div>(sums, by), x.dtype())
                                          : apply<functors::DivTrunc>(sums, by));
  }

  static Tensor gradient(const Tensor& x, const Tensor& grad, const Args& args) {
    const Slides slides = pool_slides(name, args);
    Tensor shares = apply<functors::Div>(widened(grad), divisors(x.shape(), grad.device(), args));
    Dims shape = grad.shape();
    for (const Slide& slide : slides) {
      shares = unsqueeze(shares, shares.ndim());
      shape.push_back(slide.size);
    }
    return windows_summed_back(expand(shares, shape), x.shape(), slides);
  }

  static Exprs formula(Expr x, const Args& args) {
    const Slides slides = pool_slides(name, args);
    const Expr sums = sum(pooled_windows(x, slides, false), last_two_dims(x.ndim() + 2));
    const auto divided = [&](const auto& by) {
      return is_floating(x.dtype()) ? sums / by : map<functors::DivTrunc>(sums, by);
    };
    if (args.has("divisor_override")) return {divided(args.scalar("divisor_override"))};
    Exprs counts;
    for (const Slide& slide : slides) {
      const int dim = x.ndim() - 2 + static_cast<int>(counts.size());
      const Scalar margin = args.flag("count_include_pad") ? slide.before : 0;
      const Expr starts = positions(sums, dim) * Scalar(slide.stride) - Scalar(slide.before);
      const Expr limit = size_along(x, dim) + margin;
      const Expr ends = map<functors::Minimum>(starts + Scalar(slide.size), limit);
      counts.push_back(ends - map<functors::Maximum>(starts, Scalar(-margin.integer())));
    }
    return {divided(counts[0] * counts[1])};
  }
};

template <class Pool>
void declare_pool(Catalog& catalog) {
  const auto add = [&](std::string_view prefix) {
    return catalog
        .add(fmt::format(
            "{}{}(Tensor self, int[] kernel_size, int[]? stride, int[] padding=0, {}) like n,c,4,4 kernel_size=2",
            prefix, Pool::name, Pool::params))
        .gradient(Pool::gradient)
        .reduction_length([](const RuleCall& call) {
          const Slides slides = pool_slides(Pool::name, call.args);
          return Pool::name == AveragePool::name ? slides[0].size * slides[1].size : 1;
        });
  };
  add("_").forward(Pool::forward).formula([](const FormulaCall& call) {
    return Pool::formula(call.inputs[0], call.args);
  });
  add("")
      .forward([](Operands in, const Args& args) {
        check_pooled(Pool::name, in[0], args);
        return Pool::forward(in, args);
      })
      .formula([](const FormulaCall& call) {
        require_nonempty(call.inputs[0], call.inputs[0].ndim() - 3);
        return Pool::formula(call.inputs[0], call.args);
      })
      .op()
      .decompose = [](Composer& composer, const Composer::Handles& inputs,
                      const Args& args) -> std::optional<Composer::Handles> {
    if (!composer.is_sharded(inputs[0], composer.shape(inputs[0]).size() - 3)) return std::nullopt;
    return composer.call_all(fmt::format("_{}", Pool::name), inputs, args);
  };
}

}  // namespace

void declare_pooling(Catalog& catalog) {
  declare_pool<MaxPool>(catalog);
  declare_pool<AveragePool>(catalog);
}

}  // namespace shardsim::internal
