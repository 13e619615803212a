// Reads and writes at the elements that one tensor of positions for each of several dimensions picks: x[i, j].
//
// Each op has an internal form for a table whose indexed dimensions are sharded. After the indices, it takes for each
// of those dimensions the positions that the table holds, and "sizes" gives the whole sizes.
#include "core/ops/declaration.hpp"
#include "core/ops/indices.hpp"
#include "core/tensor/scatters.hpp"

namespace shardsim::internal {
namespace {

/// Which operands and dimensions a call indexes by. Work is done in *front order*, in which the indexed dimensions of
/// the table, or those of the indices in what is picked, come first.
class IndexedDims {
 public:
  /// `listed` counts the operands between the table and any values.
  IndexedDims(const Dims& shape, size_t listed, const Args& args)
      : is_held(args.has("sizes")), wraps(!is_held && !args.has("dim")) {
    const size_t count = is_held ? listed / 2 : listed;
    if (count > static_cast<size_t>(shape.size()))
      refuse("{} indices are too many for shape {}", count, to_string(shape));
    if (args.has("dim")) {
      dims = {dim_of(shape, args.integer("dim"))};
    } else if (args.has("dims")) {
      for (const int64_t dim : args.integers("dims")) dims.push_back(dim_of(shape, dim));
      if (args.integers("dims").size() != count || distinct_dims(shape, args.integers("dims")) != dims) {
        refuse("\"dims\" must name one dimension of shape {} for each index, in rising order", to_string(shape));
      }
    } else {
      dims = dims_between(0, static_cast<int>(count));
    }
    table_order = dims;
    for (int d = 0; d < shape.size(); ++d) {
      if (!dims.contains(d)) table_order.push_back(d);
    }
  }

  int count() const { return dims.size(); }
  int dim(int index) const { return static_cast<int>(dims[index]); }

  /// For each dimension of what is picked, where front order has it. As in NumPy, the indices' dimensions take the
  /// place of the indexed ones if those are neighbours, and otherwise come first.
  Dims picked_order(int index_ndim) const {
    const int before = dims.back() - dims[0] + 1 == count() ? dim(0) : 0;
    Dims order = dims_between(index_ndim, index_ndim + table_order.size() - count());
    for (int d = 0; d < index_ndim; ++d) order.insert(before + d, d);
    return order;
  }

  bool is_held;
  /// Whether a negative position counts from the end.
  bool wraps;
  Dims dims;
  Dims table_order;
};

Dims undone(const Dims& order) {
  Dims inverse = order;
  for (int d = 0; d < order.size(); ++d) inverse[static_cast<int>(order[d])] = d;
  return inverse;
}

/// A call as one on the rows of a matrix.
class PickedRows {
 public:
  PickedRows(std::string_view op, const Tensor& table, Operands listed, const Args& args)
      : indexed_(table.shape(), listed.size(), args), front_shape_(permute(table, indexed_.table_order).shape()) {
    for (const Tensor& index : listed.first(indexed_.count())) {
      if (index.dtype() == DType::Bool) {
        refuse(
            "{} cannot take this mask of {}, since the shape of what it picks depends on its data; use where or "
            "masked_fill, or give positions",
            op, describe(index));
      }
      require_index(op, index);
      shape_ = broadcast_shapes(shape_, index.shape());
    }
    const Dims index_shape = shape_;
    for (int d = indexed_.count(); d < table.ndim(); ++d) shape_.push_back(front_shape_[d]);
    check_shape(shape_);
    order_ = indexed_.picked_order(index_shape.size());
    height = count_over(table.shape(), indexed_.dims);
    width_ = count_over(front_shape_, dims_between(indexed_.count(), table.ndim()));
    if (height == 0 && product(index_shape) > 0 && !indexed_.is_held) {
      refuse("{} cannot index an empty dimension of shape {}", op, to_string(table.shape()));
    }
    locate(listed, index_shape, args);
  }

  Dims picked_shape() const {
    return permute(Tensor::abstract({}, DType::Bool).strided(shape_, shape_), order_).shape();
  }
  /// `rows`, or what is computed from them, repeated for each column.
  Tensor spread(const Tensor& column) const { return expand(column, {column.shape()[0], width_}); }

  Tensor table_as_rows(const Tensor& x) const { return reshape(permute(x, indexed_.table_order), {height, width_}); }
  Tensor rows_as_table(const Tensor& x) const {
    return permute(reshape(x, front_shape_), undone(indexed_.table_order));
  }
  Tensor picked_as_rows(const Tensor& x) const {
    return reshape(permute(expand(x, picked_shape()), undone(order_)), {rows.shape()[0], width_});
  }

  /// Zeros for the rows that are not held.
  Tensor read(const Tensor& table) const {
    const Tensor matrix = table_as_rows(table);
    return permute(reshape(gather(indexed_.is_held ? with_spare_place(matrix, 0) : matrix, 0, spread(rows)), shape_),
                   order_);
  }

  Tensor write(const Tensor& table, const Tensor& values, bool accumulates) const {
    const Tensor matrix = indexed_.is_held ? with_spare_place(table_as_rows(table), 0) : table_as_rows(table);
    const auto scatter = accumulates ? scatter_add : scatter_copy;
    return rows_as_table(narrow(scatter(matrix, 0, spread(rows), picked_as_rows(values)), 0, 0, height));
  }

  int64_t height = 0;
  /// A column. One that is not held is `height`.
  Tensor rows;

 private:
  void locate(Operands listed, const Dims& index_shape, const Args& args) {
    Tensor is_missing;
    for (int i = 0; i < indexed_.count(); ++i) {
      const Scalar size = front_shape_[i];
      Tensor places = cast(expand(listed[i], index_shape), DType::Int64);
      if (indexed_.wraps) {
        // One that is too far back stays as it is, so that its refusal names it.
        const Tensor from_end = apply<functors::Add>(places, size, 1);
        const Tensor is_from_end =
            apply<functors::LogicalAnd>(apply<functors::Lt>(places, 0), apply<functors::Ge>(from_end, 0));
        places = apply<functors::Where>(is_from_end, from_end, places);
      }
      if (indexed_.is_held) {
        places = places_in(listed[indexed_.count() + i], args.integers("sizes")[i], places);
        const Tensor is_spare = apply<functors::Eq>(places, size);
        is_missing = i == 0 ? is_spare : apply<functors::LogicalOr>(is_missing, is_spare);
      } else if (indexed_.count() > 1) {
        check_positions(places, size.integer());
      }
      rows = i == 0 ? places : rows * size + places;
    }
    if (indexed_.is_held) rows = apply<functors::Where>(is_missing, Scalar(height), rows);
    rows = reshape(rows, {rows.numel(), 1});
  }

  IndexedDims indexed_;
  /// Of the table, and of what is picked, in front order.
  Dims front_shape_;
  Dims shape_;
  Dims order_;
  int64_t width_ = 0;
};

Tensor index_forward(Operands in, const Args& args) {
  return PickedRows("index", in[0], in.subspan(1), args).read(in[0]);
}

Tensor index_gradient(const GradientCall& call, size_t /*input*/) {
  const Tensor& grad = call.output_grads[0];
  return PickedRows("index", call.inputs[0], call.inputs.subspan(1), call.args)
      .write(expand(zeros({}, grad), call.inputs[0].shape()), grad, true);
}

Operands between_table_and_values(Operands in) { return in.subspan(1, in.size() - 2); }

void require_one_dtype(std::string_view op, const Tensor& table, const Tensor& values) {
  if (values.dtype() != table.dtype()) refuse("{} cannot put {} into {}", op, describe(values), describe(table));
}

/// `x[mask] = values` needs no count of the mask's elements if the values are the same for each.
template <class Range>
bool puts_by_mask(const Range& in) {
  return in.size() == 3 && in[1].dtype() == DType::Bool;
}

int first_masked_dim(const Dims& shape, const Args& args) { return IndexedDims(shape, 1, args).dim(0); }

/// In a shape that broadcasts against the table.
Tensor checked_mask(Operands in, const Args& args) {
  const Dims& table = in[0].shape();
  const int first = first_masked_dim(table, args);
  Dims shape = in[1].shape();
  const int end = first + shape.size();
  if (shape.empty() || end > table.size() || !std::equal(shape.begin(), shape.end(), table.begin() + first)) {
    refuse("index_put: a mask of shape {} does not match shape {}", to_string(shape), to_string(table));
  }
  Dims each{1};
  for (int d = end; d < table.size(); ++d) {
    each.push_back(table[d]);
    shape.push_back(1);
  }
  if (in[2].ndim() > each.size() || (in[2].ndim() == each.size() && in[2].shape()[0] != 1)) {
    refuse(
        "index_put with a mask needs values that broadcast to {}, not shape {}: how many elements a mask picks "
        "depends on its data",
        to_string(each), to_string(in[2].shape()));
  }
  expand(in[2], each);
  return reshape(in[1], shape);
}

bool accumulates(const Args& args) { return args.has("accumulate") && args.flag("accumulate"); }

Tensor index_put(Operands in, const Args& args) {
  const Tensor& values = in.back();
  require_one_dtype("index_put", in[0], values);
  if (puts_by_mask(in)) {
    const Tensor mask = checked_mask(in, args);
    return apply<functors::Where>(mask, accumulates(args) ? in[0] + values : values, in[0]);
  }
  return PickedRows("index_put", in[0], between_table_and_values(in), args).write(in[0], values, accumulates(args));
}

/// As in PyTorch, a value that a later one overwrites gets that element's gradient too.
Tensor index_put_gradient(const GradientCall& call, size_t input) {
  const Tensor& grad = call.output_grads[0];
  const Dims& shape = call.inputs[input].shape();
  if (input == 0 && accumulates(call.args)) return grad;
  if (puts_by_mask(call.inputs)) {
    const Tensor mask = checked_mask(call.inputs, call.args);
    return input == 0 ? apply<functors::Where>(mask, 0, grad) : sum_to(apply<functors::Where>(mask, grad, 0), shape);
  }
  const PickedRows picked("index_put", grad, between_table_and_values(call.inputs), call.args);
  if (input > 0) return sum_to(picked.read(grad), shape);
  const Tensor times = narrow(times_named(picked.rows, 0, picked.height + 1), 0, 0, picked.height);
  return picked.rows_as_table(apply<functors::Where>(cast(times, DType::Bool), 0, picked.table_as_rows(grad)));
}

Tensors as_vectors_at_least(Operands in) { return {at_least_1d(in[0]), at_least_1d(in[1]), at_least_1d(in[2])}; }

Tensor index_copy(Operands in, const Args& args) {
  const int dim = dim_arg(in[0], args);
  require_one_dtype("index_copy", in[0], in[2]);
  if (in[1].dtype() != DType::Int64 || in[1].ndim() > 1) {
    refuse("index_copy needs an int64 index of at most one dimension, not {}", describe(in[1]));
  }
  const Tensors vectors = as_vectors_at_least(in);
  Dims wanted = vectors[0].shape();
  wanted[dim] = in[1].numel();
  if (vectors[2].shape() != wanted) {
    refuse("index_copy cannot copy shape {} into shape {} by an index of shape {}", to_string(in[2].shape()),
           to_string(in[0].shape()), to_string(in[1].shape()));
  }
  return reshape(index_put(vectors, args), in[0].shape());
}

Tensor index_copy_gradient(const GradientCall& call, size_t input) {
  const Tensors vectors = as_vectors_at_least(call.inputs);
  const Tensors grads{at_least_1d(call.output_grads[0])};
  return reshape(index_put_gradient({vectors, {}, grads, call.args, call.wanted}, input), call.inputs[input].shape());
}

/// The formulas' view of a call, in front order.
struct IndexedExprs {
  IndexedExprs(const Exprs& in, size_t listed, const Args& args)
      : indexed(in[0].outline().shape(), listed, args),
        table(arranged(in[0], undone(indexed.table_order), in[0].ndim())),
        picked(table) {
    for (int i = 0; i < indexed.count(); ++i) {
      Expr index = converted(in[1 + i], DType::Int64);
      if (indexed.wraps) {
        const Expr is_from_end = map<functors::Lt>(index, 0);
        index = map<functors::Where>(is_from_end, index + size_along(table, i), index);
      }
      places.push_back(index);
      picked = broadcast_rows_at(picked, index_ndim, index,
                                 indexed.is_held ? std::optional(in[1 + indexed.count() + i]) : std::nullopt);
      index_ndim = std::max(index_ndim, index.ndim());
    }
  }

  IndexedDims indexed;
  Expr table;
  Expr picked;
  Exprs places;
  int index_ndim = 0;
};

Expr index_formula(const Exprs& in, const Args& args) {
  const IndexedExprs call(in, in.size() - 1, args);
  return arranged(call.picked, undone(call.indexed.picked_order(call.index_ndim)), call.picked.ndim());
}

Expr put_by_mask_formula(const Exprs& in, const Args& args) {
  const Expr table = in[0];
  const int first = first_masked_dim(table.outline().shape(), args);
  for (int d = 0; d < in[1].ndim(); ++d) require_aligned(in[1], d, table, first + d);
  const int trailing = table.ndim() - first - in[1].ndim();
  const Expr values = in[2].ndim() > trailing ? indexed(in[2], 0, std::nullopt,
                                                        {"0", [](int64_t /*index*/, int64_t /*size*/) { return 0; }})
                                              : in[2];
  const Expr mask = arranged(in[1], dims_between(0, in[1].ndim()), table.ndim() - first);
  const Expr result =
      accumulates(args) ? table + where(mask, values, false) : map<functors::Where>(mask, values, table);
  require_same_shape(result, table);
  return result;
}

/// `values` has a dimension for each of `index_dims` of `names`, and then the rest of the table's.
Expr last_put(Expr table, Expr names, Expr values, const Dims& index_dims) {
  if (index_dims.empty()) return map<functors::Where>(names, values, table);
  formula::Extents shape = values.shape();
  for (int d = 0; d < index_dims.size(); ++d) shape[d] = names.extent(static_cast<int>(index_dims[d]));
  if (formula::product_of(std::span(shape).first(index_dims.size())) == 0) return table;
  require_whole(values, dims_between(0, index_dims.size()));
  const Expr rows = merged(stretched(values, shape, 0), 0, index_dims.size() - 1);
  const Expr last = last_named(names, index_dims);
  const Expr places = without_unit_dims(last, dims_between(static_cast<int>(index_dims[0]), last.ndim()));
  return overwritten(table, last, rows_at(rows, 0, map<functors::Relu>(places)));
}

/// Its terms have the indexed dimensions, then those of the indices, and then the rest of the table's.
Expr index_put_formula(const Exprs& in, const Args& args) {
  if (puts_by_mask(in)) return put_by_mask_formula(in, args);
  const IndexedExprs call(in, in.size() - 2, args);
  const int count = call.indexed.count();
  const int index_end = count + call.index_ndim;
  const int ndim = count + call.picked.ndim();
  std::optional<Expr> names;
  for (int i = 0; i < count; ++i) {
    const Expr index = call.places[i];
    const Expr asked = arranged(index, dims_between(index_end - index.ndim(), index_end), ndim);
    const Expr own = call.indexed.is_held ? in[1 + count + i] : counting(*index.formula, call.table.extent(i));
    const Expr names_it = map<functors::Eq>(asked, arranged(own, {i}, ndim));
    names = names ? map<functors::LogicalAnd>(*names, names_it) : names_it;
  }
  const Dims order = call.indexed.picked_order(call.index_ndim);
  const Dims targets = Dims::from(std::span(order.begin(), order.end()).last(in.back().ndim()));
  const Expr values = arranged(in.back(), targets, call.picked.ndim());
  // The values broadcast to what is picked, and not the other way round.
  require_same_shape(map<functors::Eq>(call.picked, values), call.picked);
  const Dims index_dims = dims_between(count, index_end);
  const Expr result = accumulates(args) ? call.table + sum(where(names.value(), values, false), index_dims)
                                        : last_put(call.table, names.value(), values, index_dims);
  return arranged(result, call.indexed.table_order, result.ndim());
}

Expr index_copy_formula(const Exprs& in, const Args& args) {
  const Exprs vectors{at_least_1d(in[0]), at_least_1d(in[1]), at_least_1d(in[2])};
  require_same_shape(rows_at(vectors[0], dim_arg(in[0], args), vectors[1]), vectors[2]);
  return with_dims_of(in[0], index_put_formula(vectors, args));
}

/// Calls `held_op` if an indexed dimension is sharded, so that the table stays where it is.
auto on_held_rows(std::string_view held_op, size_t value_operands) {
  return [=](Composer& composer, const Composer::Handles& inputs,
             const Args& args) -> std::optional<Composer::Handles> {
    const Terms in = terms_of(composer, inputs);
    const Dims shape = in[0].shape();
    if (shape.empty() || in[1].dtype() == DType::Bool) return std::nullopt;
    const IndexedDims indexed(shape, in.size() - 1 - value_operands, args);
    if (!in[0].is_sharded(indexed.dims)) return std::nullopt;
    // Only `index_copy` has "dim", and it takes a 0-dim index or source as a vector.
    const auto as_given = [&](const Term& x) { return args.has("dim") && x.ndim() == 0 ? x.along("unsqueeze", 0) : x; };
    Composer::Handles operands{inputs[0]};
    Integers sizes;
    for (int i = 0; i < indexed.count(); ++i) {
      sizes.push_back(shape[indexed.dim(i)]);
      Term index = as_given(in[1 + i]).reduced();
      if (indexed.wraps) {
        index = index.to(DType::Int64);
        const Term from_end = index + sizes.back();
        const Term is_negative = index.with_number("lt", 0);
        index = is_negative.with("logical_and", {from_end.with_number("ge", 0)}).with("where", {from_end, index});
      }
      operands.push_back(index.value());
    }
    for (int i = 0; i < indexed.count(); ++i) operands.push_back(in[0].flat_positions(indexed.dim(i)).value());
    Args held{{"dims", Integers(indexed.dims.begin(), indexed.dims.end())}, {"sizes", sizes}};
    if (value_operands > 0) {
      operands.push_back(as_given(in.back()).value());
      held.set("accumulate", Scalar(accumulates(args)));
    }
    return composer.call_all(held_op, operands, held);
  };
}

int64_t most_put(const RuleCall& call) {
  if (!accumulates(call.args)) return 1;
  Dims shape;
  for (const Tensor& index : between_table_and_values(call.inputs)) shape = broadcast_shapes(shape, index.shape());
  return product(shape) + 1;
}

}  // namespace

void declare_advanced_indexing(Catalog& catalog) {
  const auto add_read = [&](std::string_view signature) {
    return catalog.add(signature).forward(index_forward).formula(index_formula).gradient(index_gradient);
  };
  add_read("index(Tensor self, Tensor... indices, int[]? dims) like m,n {shape:[k],dtype:int64,range:[0,m]}")
      .op()
      .decompose = on_held_rows("_masked_index", 0);
  add_read("_masked_index(Tensor self, Tensor... indices, int[] dims, int[] sizes)");
  const auto add_write = [&](std::string_view signature) {
    return catalog.add(signature)
        .forward(index_put)
        .formula(index_put_formula)
        .gradient(index_put_gradient)
        .reduction_length(most_put);
  };
  add_write(
      "index_put(Tensor self, Tensor... indices, Tensor values, bool accumulate=false, int[]? dims) like m,n "
      "{shape:[k],dtype:int64,range:[0,m]} k,n")
      .op()
      .decompose = on_held_rows("_held_index_put", 1);
  add_write("_held_index_put(Tensor self, Tensor... indices, Tensor values, bool accumulate, int[] dims, int[] sizes)");
  catalog
      .add(
          "index_copy(Tensor self, int dim, Tensor index, Tensor source) like m,n {shape:[k],dtype:int64,range:[0,m]} "
          "k,n dim=0")
      .forward(index_copy)
      .formula(index_copy_formula)
      .gradient(index_copy_gradient)
      .op()
      .decompose = on_held_rows("_held_index_put", 1);
}

}  // namespace shardsim::internal
