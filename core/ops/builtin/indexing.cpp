#include "core/ops/declaration.hpp"
#include "core/ops/indices.hpp"
#include "core/tensor/pointwise.hpp"

namespace shardsim::internal {
namespace {

/// A vector of indices as `gather` takes them: repeated over the other dimensions of `table`.
Tensor spread_along(const Tensor& table, int dim, const Tensor& index) {
  const Tensor flat = reshape(index, {index.numel()});
  Dims shape = at_least_1d(table).shape();
  Dims strides = Dims::filled(shape.size(), 0);
  shape[dim] = index.numel();
  strides[dim] = flat.strides()[0];
  check_shape(shape);
  return flat.strided(shape, strides);
}

/// Only an empty index may have other dimensions than the tensors that it indexes.
bool have_like_dims(Expr x, Expr index) { return std::max(x.ndim(), 1) == std::max(index.ndim(), 1); }

// The three lookups differ in how they spread their index over the table, and in their result's shape, which also
// checks the call.
struct Gather {
  static constexpr std::string_view name = "gather";
  static constexpr std::string_view operands = "Tensor self, Tensor index";
  static constexpr std::string_view params = "int dim, bool sparse_grad=false";
  static constexpr std::string_view example = "m,n {shape:[m,k],dtype:int64,range:[0,n]} dim=1";

  static int dim(const Tensor& table, const Args& args) { return dim_arg(table, args); }
  static Tensor spread(const Tensor& table, int dim, const Tensor& index) {
    return index.numel() == 0 ? spread_along(table, dim, index) : at_least_1d(index);
  }
  static Dims result_shape(const Tensor& table, int dim, const Tensor& index) {
    require_within(name, index, table, dim);
    return index.shape();
  }
  static Expr formula(Expr table, int dim, Expr index, const std::optional<Expr>& held) {
    const Expr rows = at_least_1d(table);
    if (table.ndim() > 0 && have_like_dims(table, index))
      return with_dims_of(index, elements_at(rows, dim, at_least_1d(index), held));
    return reshaped(rows_at(rows, dim, whole_and_flat(index), held), index.shape(), std::vector(rows.ndim(), -1));
  }
};

struct IndexSelect {
  static constexpr std::string_view name = "index_select";
  static constexpr std::string_view operands = "Tensor self, Tensor index";
  static constexpr std::string_view params = "int dim";
  static constexpr std::string_view example = "m,n {shape:[k],dtype:int64,range:[0,m]} dim=0";

  static int dim(const Tensor& table, const Args& args) { return dim_arg(table, args); }
  static Tensor spread(const Tensor& table, int dim, const Tensor& index) { return spread_along(table, dim, index); }
  static Dims result_shape(const Tensor& table, int dim, const Tensor& index) {
    if (index.ndim() > 1 || (table.ndim() == 0 && index.numel() != 1)) {
      refuse("index_select: an index of shape {} does not fit shape {}", to_string(index.shape()),
             to_string(table.shape()));
    }
    Dims shape = table.shape();
    if (!shape.empty()) shape[dim] = index.numel();
    return shape;
  }
  static Expr formula(Expr table, int dim, Expr index, const std::optional<Expr>& held) {
    return with_dims_of(table, rows_at(at_least_1d(table), dim, at_least_1d(index), held));
  }
};

struct Embedding {
  static constexpr std::string_view name = "embedding";
  static constexpr std::string_view operands = "Tensor weight, Tensor indices";
  static constexpr std::string_view params = "int padding_idx=-1, bool scale_grad_by_freq=false, bool sparse=false";
  static constexpr std::string_view example = "v,d {shape:[n],dtype:int64,range:[0,v]}";

  static int dim(const Tensor& /*table*/, const Args& args) {
    if (args.flag("scale_grad_by_freq")) refuse("embedding does not support scale_grad_by_freq");
    return 0;
  }
  static Tensor spread(const Tensor& table, int dim, const Tensor& index) { return spread_along(table, dim, index); }
  static Dims result_shape(const Tensor& table, int /*dim*/, const Tensor& index) {
    if (table.ndim() != 2) refuse("embedding needs a 2-D weight, not shape {}", to_string(table.shape()));
    Dims shape = index.shape();
    shape.push_back(table.shape()[1]);
    return shape;
  }
  static Expr formula(Expr table, int dim, Expr index, const std::optional<Expr>& held) {
    return rows_at(table, dim, index, held);
  }
};

/// The rows of a table that an index asks for.
struct Rows {
  Tensor index;
  /// Which of them count. Undefined where all do.
  Tensor counts;
};

/// A third operand lists the distinct positions, in a table of "size" rows, of the rows that this table holds.
Rows locate(Operands in, const Args& args) {
  if (in.size() == 2) return {in[1], {}};
  const Tensor& positions = in[2];
  const Tensor numbers = apply<functors::Add>(arange(positions.numel(), positions.device()), 1, 1);
  const Tensor row_numbers = scatter_add(zeros({args.integer("size")}, numbers), 0, positions, numbers);
  const Tensor found = reshape(gather(row_numbers, 0, reshape(in[1], {in[1].numel()})), in[1].shape());
  return {apply<functors::Relu>(apply<functors::Sub>(found, 1, 1)), cast(found, DType::Bool)};
}

template <class Kind>
Tensor lookup(Operands in, const Args& args) {
  const Tensor table = at_least_1d(in[0]);
  const int dim = Kind::dim(in[0], args);
  const Dims shape = Kind::result_shape(in[0], dim, in[1]);
  require_index(Kind::name, in[1]);
  const Rows rows = locate(in, args);
  const Tensor index = Kind::spread(table, dim, rows.index);
  if (table.shape()[dim] == 0 && index.numel() > 0) {
    if (!rows.counts.defined())
      refuse("{} cannot index the empty dimension {} of shape {}", Kind::name, dim, to_string(table.shape()));
    return zeros(shape, table);
  }
  const Tensor values = gather(table, dim, index);
  if (!rows.counts.defined()) return reshape(values, shape);
  return reshape(apply<functors::Where>(Kind::spread(table, dim, rows.counts), values, Scalar(false)), shape);
}

template <class Kind>
Expr lookup_formula(const Exprs& in, const Args& args) {
  return Kind::formula(in[0], Kind::dim(in[0].outline(), args), in[1],
                       in.size() > 2 ? std::optional(in[2]) : std::nullopt);
}

template <class Kind>
Tensor lookup_gradient(const GradientCall& call, size_t /*input*/) {
  const Tensor table = at_least_1d(call.inputs[0]);
  const int dim = Kind::dim(call.inputs[0], call.args);
  if (table.shape()[dim] == 0) return zeros(table.shape(), call.output_grads[0]);
  const Rows rows = locate(call.inputs, call.args);
  const Tensor index = Kind::spread(table, dim, rows.index);
  Tensor grad = reshape(call.output_grads[0], index.shape());
  const auto keep_only = [&](const Tensor& mask) {
    grad = apply<functors::Where>(Kind::spread(table, dim, mask), grad, 0);
  };
  if (rows.counts.defined()) keep_only(rows.counts);
  if (call.args.has("padding_idx") && call.args.integer("padding_idx") >= 0) {
    keep_only(apply<functors::Ne>(call.inputs[1], call.args.scalar("padding_idx")));
  }
  return reshape(scatter_add(expand(zeros({}, grad), table.shape()), dim, index, grad), call.inputs[0].shape());
}

template <class Kind>
bool rows_are_sharded(const Terms& in, const Args& args) {
  return in[0].ndim() > 0 && in[0].is_sharded({Kind::dim(in[0].outline(), args)});
}

template <class Kind>
Term masked_lookup(const Terms& in, const Args& args) {
  const int dim = Kind::dim(in[0].outline(), args);
  Args sized = args;
  sized.set("size", Scalar(in[0].shape()[dim]));
  return in[0].with("_masked_" + std::string(Kind::name), {in[1], in[0].flat_positions(dim)}, sized);
}

template <class Kind>
void declare_lookup(Catalog& catalog) {
  const auto add = [&](const std::string& signature) {
    return catalog.add(signature).forward(lookup<Kind>).formula(lookup_formula<Kind>).gradient(lookup_gradient<Kind>);
  };
  add(fmt::format("{}({}, {}) like {}", Kind::name, Kind::operands, Kind::params, Kind::example))
      .decompose(rows_are_sharded<Kind>, masked_lookup<Kind>);
  add(fmt::format("_masked_{}({}, Tensor positions, int size, {})", Kind::name, Kind::operands, Kind::params));
}

void check_addition(std::string_view op, Operands in) {
  require_index(op, in[1]);
  if (in[0].dtype() != in[2].dtype()) refuse("{} cannot add {} into {}", op, describe(in[2]), describe(in[0]));
}

Tensor scatter_add_forward(Operands in, const Args& args) {
  const int dim = dim_arg(in[0], args);
  check_addition("scatter_add", in);
  require_within("scatter_add", in[1], in[0], dim);
  require_within("scatter_add", in[1], in[2], -1);
  if (in[1].numel() == 0) return in[0];
  const Tensor index = at_least_1d(in[1]);
  return reshape(scatter_add(at_least_1d(in[0]), dim, index, covered(in[2], index)), in[0].shape());
}

/// For each position along `dim` of `table`, the sum of those of `source` whose index names it. `index` has a dimension
/// of size 1 before its own `dim`.
Expr sums_by_index(Expr table, int dim, Expr index, Expr source) {
  const Expr names_it = map<functors::Eq>(index, positions(with_unit_dim(table, dim + 1), dim));
  return sum(where(names_it, with_unit_dim(source, dim), false), {dim + 1});
}

Expr scatter_add_formula(const Exprs& in, const Args& args) {
  if (!have_like_dims(in[0], in[1]) || !have_like_dims(in[2], in[1])) {
    const Exprs flat{whole_and_flat(in[0]), whole_and_flat(in[1]), whole_and_flat(in[2])};
    return reshaped(scatter_add_formula(flat, {{"dim", Scalar(0)}}), in[0].shape(), {-1});
  }
  const Expr table = at_least_1d(in[0]);
  const Expr index = at_least_1d(in[1]);
  const int dim = dim_arg(table, args);
  // It refuses the indices that a lookup does.
  elements_at(table, dim, index);
  Expr source = at_least_1d(in[2]);
  for (int d = 0; d < index.ndim(); ++d) {
    if (source.extent(d) != index.extent(d)) source = resized(source, d, index.extent(d));
  }
  require_same_shape(source, index);
  Expr added = sums_by_index(table, dim, with_unit_dim(index, dim), source);
  for (int d = 0; d < table.ndim(); ++d) {
    if (added.extent(d) != table.extent(d)) added = resized(added, d, table.extent(d));
  }
  return with_dims_of(in[0], table + added);
}

Tensor scatter_add_gradient(const GradientCall& call, size_t input) {
  const Tensor& grad = call.output_grads[0];
  if (input == 0) return grad;
  if (call.inputs[1].numel() == 0) return zeros(call.inputs[2].shape(), grad);
  const Tensor picked = gather(at_least_1d(grad), dim_arg(grad, call.args), at_least_1d(call.inputs[1]));
  Tensor result = zeros(call.inputs[2].shape(), picked);
  copy_into(covered(result, picked), picked);
  return result;
}

Tensor times_alpha(const Tensor& x, const Args& args) {
  if (args.real("alpha") == 1) return x;
  return widened(x) * scale_for(x.dtype(), args.scalar("alpha"));
}

Tensor index_add(Operands in, const Args& args) {
  const int dim = dim_arg(in[0], args);
  check_addition("index_add", in);
  const Tensor index = spread_along(in[0], dim, in[1]);
  if (in[1].ndim() > 1 || in[2].ndim() != in[0].ndim() || at_least_1d(in[2]).shape() != index.shape()) {
    refuse("index_add cannot add shape {} into shape {} by an index of shape {}", to_string(in[2].shape()),
           to_string(in[0].shape()), to_string(in[1].shape()));
  }
  return reshape(scatter_add(at_least_1d(in[0]), dim, index, times_alpha(at_least_1d(in[2]), args)), in[0].shape());
}

Expr index_add_formula(const Exprs& in, const Args& args) {
  const Expr table = at_least_1d(in[0]);
  const Expr index = at_least_1d(in[1]);
  const int dim = dim_arg(table, args);
  Expr source = at_least_1d(in[2]);
  require_same_shape(rows_at(table, dim, index), source);
  if (args.real("alpha") != 1)
    source = converted(source * scale_for(source.dtype(), args.scalar("alpha")), source.dtype());
  return with_dims_of(in[0], table + sums_by_index(table, dim, arranged(index, {dim + 1}, table.ndim() + 1), source));
}

Tensor index_add_gradient(const GradientCall& call, size_t input) {
  const Tensor& grad = call.output_grads[0];
  if (input == 0) return grad;
  const int dim = dim_arg(grad, call.args);
  const Tensor picked = gather(at_least_1d(grad), dim, spread_along(grad, dim, call.inputs[1]));
  return reshape(times_alpha(picked, call.args), call.inputs[2].shape());
}

int64_t most_added(const RuleCall& call) {
  const Tensor source = at_least_1d(call.inputs[2]);
  return call.inputs[1].numel() == 0 ? 1 : source.shape()[dim_arg(source, call.args)] + 1;
}

}  // namespace

void declare_indexing(Catalog& catalog) {
  declare_lookup<Gather>(catalog);
  declare_lookup<IndexSelect>(catalog);
  declare_lookup<Embedding>(catalog);
  catalog
      .add(
          "scatter_add(Tensor self, int dim, Tensor index, Tensor src) like m,n {shape:[m,k],dtype:int64,range:[0,n]} "
          "m,k dim=1")
      .forward(scatter_add_forward)
      .formula(scatter_add_formula)
      .gradient(scatter_add_gradient)
      .reduction_length(most_added);
  catalog
      .add(
          "index_add(Tensor self, int dim, Tensor index, Tensor source, Scalar alpha=1) like m,n "
          "{shape:[k],dtype:int64,range:[0,m]} k,n dim=0")
      .forward(index_add)
      .formula(index_add_formula)
      .gradient(index_add_gradient)
      .reduction_length(most_added);
}

}  // namespace shardsim::internal
