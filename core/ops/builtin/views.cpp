// Ops that give another view of one tensor.
#include "core/ops/declaration.hpp"

namespace shardsim::internal {
namespace {

/// Works out a size of -1.
Tensor reshape_to(const Tensor& x, const Integers& sizes) {
  Dims shape = Dims::from(sizes);
  auto* const unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) {
    *unknown = 1;
    if (shape.contains(-1)) refuse("only one size of {} may be -1", to_string(Dims::from(sizes)));
    check_shape(shape);
    if (product(shape) == 0 || x.numel() % product(shape) != 0) {
      refuse("shape {} cannot be viewed as {}", to_string(x.shape()), to_string(Dims::from(sizes)));
    }
    *unknown = x.numel() / product(shape);
  }
  return reshape(x, shape);
}

/// Only a size of -1 follows a rank's shard.
Expr reshape_to(Expr x, const Integers& sizes) {
  formula::Extents shape(sizes.begin(), sizes.end());
  const auto unknown = static_cast<int>(std::ranges::find(sizes, -1) - sizes.begin());
  if (unknown == std::ssize(sizes)) return reshaped(x, shape, std::vector(x.ndim(), -1));
  shape[unknown] = 1;
  const formula::Extents counts{formula::product_of(x.shape()), formula::product_of(shape)};
  const std::optional<formula::Extent> quotient = counts[0].over(counts[1]);
  const auto divide = [](const Dims& two) { return two[0] / std::max<int64_t>(two[1], 1); };
  shape[unknown] = quotient ? *quotient : x.formula->size_from(counts, "the quotient", divide);
  return reshaped(x, shape, std::vector(x.ndim(), unknown));
}

Tensor flatten(Operands in, const Args& args) {
  Dims shape = at_least_1d(in[0]).shape();
  const int start = dim_of(in[0].shape(), args.integer("start_dim"));
  const int end = dim_of(in[0].shape(), args.integer("end_dim"));
  if (start > end) refuse("flatten of shape {}: start_dim {} is after end_dim {}", to_string(shape), start, end);
  for (int d = end; d > start; --d) {
    shape[d - 1] *= shape[d];
    shape.erase(d);
  }
  return reshape(in[0], shape);
}

Expr flatten_formula(const Exprs& in, const Args& args) {
  const Dims outline = in[0].outline().shape();
  return merged(at_least_1d(in[0]), dim_of(outline, args.integer("start_dim")),
                dim_of(outline, args.integer("end_dim")));
}

Dims squeezable_dims(const Dims& shape, const Args& args) {
  return args.has("dim") ? distinct_dims(shape, args.integers("dim")) : dims_between(0, shape.size());
}

/// A shard of any of those may have size 1.
Expr squeeze_formula(const Exprs& in, const Args& args) {
  const Expr x = in[0];
  const Dims dims = squeezable_dims(x.outline().shape(), args);
  require_whole(x, dims);
  Dims ones;
  for (const int64_t dim : dims) {
    if (x.formula->is_one(x.extent(static_cast<int>(dim)))) ones.push_back(dim);
  }
  return without_unit_dims(x, ones);
}

Tensor squeeze(Operands in, const Args& args) {
  const Dims& shape = in[0].shape();
  Dims ones;
  for (const int64_t dim : squeezable_dims(shape, args)) {
    if (shape[static_cast<int>(dim)] == 1) ones.push_back(dim);
  }
  return reshape(in[0], reduced_shape(shape, ones, false));
}

void declare_reshapes(Catalog& catalog) {
  const auto add = [&](std::string_view signature, const char* shape_param = "") {
    Declaration declaration = catalog.add(signature).gradient(
        [](const Tensor& x, const Tensor& grad, const Args& /*args*/) { return reshape(grad, x.shape()); });
    declaration.op().only_reshapes = true;
    declaration.op().local_shape_param = shape_param;
    return declaration;
  };
  add("view(Tensor self, int[] size|shape) like m,12 size=[-1,4,3]", "size")
      .forward([](Operands in, const Args& args) { return reshape_to(in[0], args.integers("size")); })
      .formula([](const Exprs& in, const Args& args) { return reshape_to(in[0], args.integers("size")); });
  add("reshape(Tensor self, int[] shape|size) like m,12 shape=[-1,4,3]", "shape")
      .forward([](Operands in, const Args& args) { return reshape_to(in[0], args.integers("shape")); })
      .formula([](const Exprs& in, const Args& args) { return reshape_to(in[0], args.integers("shape")); });
  add("flatten(Tensor self, int start_dim=0, int end_dim=-1)").forward(flatten).formula(flatten_formula);
  add("squeeze(Tensor self, int[]? dim) like m,1 dim=1").forward(squeeze).formula(squeeze_formula);
  add("unsqueeze(Tensor self, int dim) like dim=-1")
      .forward(
          [](Operands in, const Args& args) { return unsqueeze(in[0], dim_of(in[0].shape(), args.integer("dim"), 1)); })
      .formula([](const Exprs& in, const Args& args) {
        return with_unit_dim(in[0], dim_of(in[0].outline().shape(), args.integer("dim"), 1));
      });
}

Tensor expand_forward(Operands in, const Args& args) {
  Dims shape = Dims::from(args.integers("size"));
  const int added = shape.size() - in[0].ndim();
  for (int d = 0; d < in[0].ndim() && added >= 0; ++d) {
    if (shape[d + added] == -1) shape[d + added] = in[0].shape()[d];
  }
  return expand(in[0], shape);
}

Expr expand_formula(const Exprs& in, const Args& args) {
  formula::Extents shape;
  uint32_t literal = 0;
  const Integers& sizes = args.integers("size");
  for (const int64_t size : sizes) {
    if (size != -1) literal |= 1U << shape.size();
    shape.push_back(size != -1 ? size : in[0].extent(in[0].ndim() - static_cast<int>(sizes.size() - shape.size())));
  }
  return stretched(in[0], shape, literal);
}

using Order = Dims (*)(const Dims& shape, const Args&);

Dims swapped(const Dims& shape, int64_t a, int64_t b) {
  Dims order = dims_between(0, shape.size());
  std::swap(order[dim_of(shape, a)], order[dim_of(shape, b)]);
  return order;
}

Dims t_order(const Dims& shape, const Args& /*args*/) {
  if (shape.size() > 2) refuse("t takes at most 2 dimensions, not shape {}", to_string(shape));
  return swapped(shape, 0, -1);
}

Dims transpose_order(const Dims& shape, const Args& args) {
  return swapped(shape, args.integer("dim0"), args.integer("dim1"));
}

Dims permute_order(const Dims& shape, const Args& args) {
  const Integers& dims = args.integers("dims");
  if (std::ssize(dims) != shape.size() || distinct_dims(shape, dims).size() != shape.size()) {
    refuse("permute must name each dimension of shape {} once", to_string(shape));
  }
  Dims order;
  for (const int64_t dim : dims) order.push_back(dim_of(shape, dim));
  return order;
}

Dims inverse_of(const Dims& order) {
  Dims inverse = order;
  for (int d = 0; d < order.size(); ++d) inverse[static_cast<int>(order[d])] = d;
  return inverse;
}

template <Order order_of>
void declare_permutation(Catalog& catalog, std::string_view signature) {
  catalog.add(signature)
      .forward([](Operands in, const Args& args) { return permute(in[0], order_of(in[0].shape(), args)); })
      .formula([](const Exprs& in, const Args& args) {
        return arranged(in[0], inverse_of(order_of(in[0].outline().shape(), args)), in[0].ndim());
      })
      .gradient([](const Tensor& x, const Tensor& grad, const Args& args) {
        return permute(grad, inverse_of(order_of(x.shape(), args)));
      });
}

/// The positions that a slice keeps of `size`.
struct Slice {
  Slice(const Args& args, int64_t size) : step(std::min(args.integer("step"), size + 1)) {
    const auto bound = [&](std::string_view name, int64_t fallback) {
      const int64_t given = args.has(name) ? args.integer(name) : fallback;
      return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
    };
    if (step <= 0) refuse("slice needs a positive step, not {}", step);
    start = bound("start", 0);
    length = ceil_div(std::max<int64_t>(bound("end", size) - start, 0), step);
  }

  int64_t step;
  int64_t start;
  int64_t length;
};

Tensor slice(const Tensor& x, const Args& args) {
  const int dim = existing_dim("slice", x, args);
  const Slice kept(args, x.shape()[dim]);
  Dims shape = x.shape();
  Dims strides = x.strides();
  shape[dim] = kept.length;
  strides[dim] *= kept.length > 1 ? kept.step : 1;
  return x.strided(shape, strides, kept.start * x.strides()[dim]);
}

Expr slice_formula(const Exprs& in, const Args& args) {
  const Expr x = in[0];
  const int dim = dim_arg(x, args);
  // A slice that keeps everything also keeps all of each shard.
  const int64_t longest = x.extent(dim).is_fixed() ? x.extent(dim).number() : limits::elements;
  if (formula::product_of(x.shape()) != 0 && Slice(args, longest).length == longest) return x;
  const auto given = [&](std::string_view name) { return args.has(name) ? std::to_string(args.integer(name)) : ""; };
  const std::string range =
      given("start") + ":" + given("end") + (args.integer("step") == 1 ? "" : ":" + given("step"));
  const auto length = [&](const Dims& size) { return Slice(args, size[0]).length; };
  const auto position = [args](int64_t index, int64_t size) {
    const Slice kept(args, size);
    return kept.start + index * kept.step;
  };
  return indexed(x, dim, x.formula->size_from({x.extent(dim)}, range, length), {"position {} of " + range, position});
}

Expr select_formula(const Exprs& in, const Args& args) {
  const int64_t given = args.integer("index");
  const auto position = [given](int64_t /*index*/, int64_t size) { return given < 0 ? given + size : given; };
  return indexed(in[0], dim_arg(in[0], args), std::nullopt, {std::to_string(given), position});
}

Tensor select(const Tensor& x, const Args& args) {
  const int dim = existing_dim("select", x, args);
  const int64_t index = args.integer("index");
  const int64_t size = x.shape()[dim];
  if (index < -size || index >= size)
    refuse("index {} is out of range for dimension {} of shape {}", index, dim, to_string(x.shape()));
  return reshape(narrow(x, dim, index < 0 ? index + size : index, 1), reduced_shape(x.shape(), {dim}, false));
}

Tensor narrowed(const Tensor& x, const Args& args) {
  const int dim = existing_dim("narrow", x, args);
  const int64_t size = x.shape()[dim];
  const int64_t start = args.integer("start");
  const int64_t length = args.integer("length");
  if (start < -size || start > size || length < 0 || length > (start < 0 ? -start : size - start)) {
    refuse("narrow: {} elements from {} do not fit dimension {} of shape {}", length, start, dim, to_string(x.shape()));
  }
  return narrow(x, dim, start < 0 ? start + size : start, length);
}

Expr narrow_formula(const Exprs& in, const Args& args) {
  const int64_t start = args.integer("start");
  const auto position = [start](int64_t index, int64_t size) { return (start < 0 ? start + size : start) + index; };
  return indexed(in[0], dim_arg(in[0], args), args.integer("length"),
                 {start < 0 ? fmt::format("size - {} + {{}}", -start) : fmt::format("{} + {{}}", start), position});
}

/// For an op that views a part of its operand.
template <Tensor (*part)(const Tensor&, const Args&)>
Declaration declare_part(Catalog& catalog, std::string_view signature) {
  return catalog.add(signature)
      .forward([](Operands in, const Args& args) { return part(in[0], args); })
      .gradient([](const Tensor& x, const Tensor& grad, const Args& args) {
        Tensor whole = zeros(x.shape(), grad);
        copy_into(part(whole, args), grad);
        return whole;
      });
}

Tensor flip_all(const Tensor& x, const Args& args) {
  Tensor result = x;
  for (const int64_t dim : distinct_dims(x.shape(), args.integers("dims")))
    result = flip(result, static_cast<int>(dim));
  return result;
}

Expr flip_formula(const Exprs& in, const Args& args) {
  Expr x = in[0];
  for (const int64_t named : distinct_dims(x.outline().shape(), args.integers("dims"))) {
    const auto dim = static_cast<int>(named);
    x = indexed(x, dim, x.extent(dim), {"last - {}", [](int64_t index, int64_t size) { return size - 1 - index; }});
  }
  return x;
}

}  // namespace

void declare_views(Catalog& catalog) {
  declare_reshapes(catalog);
  declare_permutation<t_order>(catalog, "t(Tensor self)");
  declare_permutation<transpose_order>(catalog, "transpose(Tensor self, int dim0, int dim1) like dim0=0 dim1=1");
  declare_permutation<permute_order>(catalog, "permute(Tensor self, int[] dims) like b,m,n dims=[2,0,1]");
  Declaration expansion = catalog.add("expand(Tensor self, int[] size|shape|sizes) like m,1 size=[-1,12]");
  expansion.op().local_shape_param = "size";
  expansion.forward(expand_forward)
      .formula(expand_formula)
      .gradient([](const Tensor& x, const Tensor& grad, const Args& /*args*/) { return sum_to(grad, x.shape()); });
  declare_part<slice>(catalog,
                      "slice(Tensor self, int dim=0, int? start, int? end, int step=1) like dim=1 start=1 end=3")
      .formula(slice_formula);
  declare_part<select>(catalog, "select(Tensor self, int dim, int index) like dim=1 index=0").formula(select_formula);
  declare_part<narrowed>(catalog,
                         "narrow(Tensor self, int dim, int start, int length) like m,12 dim=1 start=1 length=2")
      .formula(narrow_formula);
  catalog.add("flip(Tensor self, int[] dims) like dims=[0]")
      .forward([](Operands in, const Args& args) { return flip_all(in[0], args); })
      .formula(flip_formula)
      .gradient([](const Tensor& /*x*/, const Tensor& grad, const Args& args) { return flip_all(grad, args); })
      .op()
      .always_copies = true;
}

}  // namespace shardsim::internal
