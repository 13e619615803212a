// `scatter` and `scatter_reduce`. Their internal form, for a table that is sharded along "dim", also takes the
// positions that the table holds, out of "size".
#include "core/tensor/scatters.hpp"

#include "core/ops/declaration.hpp"
#include "core/ops/indices.hpp"
#include "core/tensor/launch.hpp"

namespace shardsim::internal {
namespace {

/// What becomes of the values that meet at one position.
struct Meeting {
  explicit Meeting(const Args& args) : includes_self(!args.has("include_self") || args.flag("include_self")) {
    if (!args.has("reduce")) return;
    const std::string& word = args.word("reduce");
    averages = word == "mean";
    fold = word.ends_with("max")                  ? Fold::Max
           : word.ends_with("min")                ? Fold::Min
           : word == "prod" || word == "multiply" ? Fold::Product
                                                  : Fold::Sum;
  }

  /// None if the last stays.
  std::optional<Fold> fold;
  bool averages = false;
  bool includes_self;
};

/// A call with a nonempty index, on the corners of its operands that the index covers.
class CornerScatter {
 public:
  CornerScatter(Operands in, const Args& args)
      : meeting_(args), dim_(dim_arg(in[0], args)), is_held_(args.has("size")) {
    index_ = is_held_ ? places_in(in[3], args.integer("size"), at_least_1d(in[1])) : at_least_1d(in[1]);
    corner_ = index_.shape();
    corner_[dim_] = at_least_1d(in[0]).shape()[dim_];
    table_ = corner_of(in[0]);
    source_ = in.size() > 2 ? covered(in[2], index_)
                            : expand(full({}, args.scalar("value"), in[0].dtype(), in[0].device()), index_.shape());
  }

  /// `whole`, which is shaped as the table, with another corner.
  Tensor with_corner(const Tensor& whole, const Tensor& corner) const {
    const Tensor kept = narrow(corner, dim_, 0, corner_[dim_]);
    if (at_least_1d(whole).shape() == corner_) return reshape(kept, whole.shape());
    Tensor result = Destination{&whole, &corner}.empty(whole.shape(), whole.dtype());
    copy_into(result, whole);
    copy_into(covered(result, kept), kept);
    return result;
  }

  Tensor result() const {
    if (!meeting_.fold) return scatter_copy(table_, dim_, index_, source_);
    if (!meeting_.averages) return folded(table_, source_);
    const Tensor sums = folded(widened(table_), widened(source_));
    return cast(is_floating(sums.dtype()) ? apply<functors::Div>(sums, divisors())
                                          : apply<functors::DivFloor>(sums, divisors()),
                table_.dtype());
  }

  Tensor table_gradient(const GradientCall& call) const {
    const Tensor grad = widened(corner_of(call.output_grads[0]));
    Tensor own = grad;
    if (meeting_.averages) {
      own = apply<functors::Div>(grad, divisors());
    } else if (meeting_.fold == Fold::Product) {
      own = grad * folded(expand(full({}, 1, grad.dtype(), grad.device()), grad.shape()), widened(source_));
    } else if (picks_extremes()) {
      const Tensor extremes = corner_of(call.outputs[0]);
      own = apply<functors::Eq>(table_, extremes) * shared_among_ties(grad, extremes);
    }
    if (meeting_.fold && meeting_.includes_self) return own;
    return apply<functors::Where>(cast(times(), DType::Bool), 0, own);
  }

  /// As in PyTorch, a value that a later one overwrites gets that element's gradient too.
  Tensor source_gradient(const GradientCall& call) const {
    const Tensor grad = widened(corner_of(call.output_grads[0]));
    Tensor own;
    if (meeting_.fold == Fold::Product) {
      own = at_index(grad) * other_factors();
    } else if (picks_extremes()) {
      const Tensor extremes = corner_of(call.outputs[0]);
      own = apply<functors::Eq>(source_, at_index(extremes)) * at_index(shared_among_ties(grad, extremes));
    } else {
      own = at_index(meeting_.averages ? apply<functors::Div>(grad, divisors()) : grad);
    }
    return is_held_ ? apply<functors::Where>(apply<functors::Lt>(index_, Scalar(corner_[dim_])), own, 0) : own;
  }

 private:
  Tensor corner_of(const Tensor& x) const {
    const Tensor corner = box(at_least_1d(x), Dims::filled(corner_.size(), 0), corner_);
    return is_held_ ? with_spare_place(corner, dim_) : corner;
  }
  Tensor at_index(const Tensor& x) const { return gather(x, dim_, index_); }
  Tensor times() const { return times_named(index_, dim_, table_.shape()[dim_]); }
  Tensor divisors() const {
    return meeting_.includes_self ? apply<functors::Add>(times(), 1, 1) : apply<functors::Maximum>(times(), 1);
  }
  Tensor folded(const Tensor& table, const Tensor& source) const {
    return scatter_fold(meeting_.fold.value_or(Fold::Sum), table, dim_, index_, source, meeting_.includes_self);
  }
  bool picks_extremes() const { return meeting_.fold == Fold::Max || meeting_.fold == Fold::Min; }

  /// PyTorch counts the table's element among the ties even where it took no part.
  Tensor shared_among_ties(const Tensor& grad, const Tensor& extremes) const {
    const Tensor ties = scatter_add(cast(apply<functors::Eq>(table_, extremes), DType::Int64), dim_, index_,
                                    apply<functors::Eq>(source_, at_index(extremes)));
    return apply<functors::Div>(grad, ties);
  }

  /// For each value, the product of the others at its position, without dividing by a zero.
  Tensor other_factors() const {
    const Tensor is_zero = apply<functors::Eq>(source_, 0);
    const Tensor factors = apply<functors::Where>(is_zero, 1, widened(source_));
    const Tensor none = expand(full({}, 0, DType::Int64, table_.device()), table_.shape());
    const Tensor others_are_nonzero = apply<functors::Eq>(at_index(scatter_add(none, dim_, index_, is_zero)), is_zero);
    return apply<functors::Where>(others_are_nonzero,
                                  apply<functors::Div>(at_index(folded(widened(table_), factors)), factors), 0);
  }

  Meeting meeting_;
  int dim_;
  bool is_held_;
  Dims corner_;
  Tensor table_;
  Tensor index_;
  Tensor source_;
};

Tensor scattered(std::string_view op, Operands in, const Args& args) {
  const int dim = dim_arg(in[0], args);
  if (in.size() > 2 && in[0].dtype() != in[2].dtype())
    refuse("{} cannot put {} into {}", op, describe(in[2]), describe(in[0]));
  if (Meeting(args).averages && in[0].dtype() == DType::Bool) refuse("{} takes no mean of {}", op, describe(in[0]));
  if (in[1].numel() == 0) return in[0];
  require_index(op, in[1]);
  require_within(op, in[1], in[0], dim);
  if (in.size() > 2) require_within(op, in[1], in[2], -1);
  if (in[0].numel() == 0 && !args.has("size"))
    refuse("{} cannot index the empty dimension {} of shape {}", op, dim, to_string(in[0].shape()));
  const CornerScatter scatter(in, args);
  return scatter.with_corner(in[0], scatter.result());
}

Tensor scatter_forward(Operands in, const Args& args) {
  if ((in.size() > 2) == args.has("value")) refuse(R"(scatter takes either "src" in "in" or "value" in "args")");
  return scattered("scatter", in, args);
}

Tensor scatter_gradient(const GradientCall& call, size_t input) {
  const Tensor& grad = call.output_grads[0];
  if (call.inputs[1].numel() == 0 || input == 1) return input == 0 ? grad : zeros(call.inputs[input].shape(), grad);
  const CornerScatter scatter(call.inputs, call.args);
  if (input == 0) return scatter.with_corner(grad, scatter.table_gradient(call));
  const Tensor corner = scatter.source_gradient(call);
  Tensor result = zeros(call.inputs[2].shape(), corner);
  copy_into(covered(result, corner), corner);
  return result;
}

/// Dimensions of one size may be sharded together. Where they differ, each shard would have a corner of its own.
void require_corner(Expr index, Expr x, int dim) {
  if (index.extent(dim) == x.extent(dim)) return require_aligned(index, dim, x, dim);
  require_whole(index, {dim});
  require_whole(x, {dim});
}

/// `names` and `source` have the table's dimensions, and after `dim` that of the index.
Expr met_formula(const Meeting& meeting, Expr table, Expr names, Expr source, int dim) {
  using formula::Folding;
  const Dims along{dim + 1};
  const DType dtype = table.dtype();
  const auto fold_of = [&](Folding folding, Scalar identity) {
    const Expr filler = constant_like(names, identity, dtype);
    return total(folding, map<functors::Where>(names, source, filler), along);
  };
  Expr result = table;
  if (meeting.fold == Fold::Sum) {
    result = sum(where(names, source, false), along);
    if (meeting.includes_self) result = table + result;
  } else if (meeting.fold == Fold::Product) {
    result = fold_of(Folding::Product, 1);
    if (meeting.includes_self) result = table * result;
  } else if (meeting.fold == Fold::Max) {
    result = fold_of(Folding::Max, is_floating(dtype) ? Scalar(-HUGE_VAL) : Scalar(facts_of(dtype).lowest));
    if (meeting.includes_self) result = map<functors::Maximum>(table, result);
  } else {
    result = fold_of(Folding::Min, is_floating(dtype) ? Scalar(HUGE_VAL) : Scalar(facts_of(dtype).highest));
    if (meeting.includes_self) result = map<functors::Minimum>(table, result);
  }
  if (meeting.averages) {
    const Expr times = sum(converted(names, DType::Int64), along);
    const Expr divisors = meeting.includes_self ? times + 1 : map<functors::Maximum>(times, 1);
    result = is_floating(dtype) ? result / divisors : converted(map<functors::DivFloor>(result, divisors), dtype);
  }
  return meeting.includes_self ? result : map<functors::Where>(total(Folding::Max, names, along), result, table);
}

Expr scatter_formula(const Exprs& in, const Args& args) {
  if (formula::product_of(in[1].shape()) == 0) return in[0];
  const Expr table = at_least_1d(in[0]);
  const Expr index = at_least_1d(in[1]);
  const int dim = dim_arg(table, args);
  Expr source = in.size() > 2 ? at_least_1d(in[2]) : constant_like(index, args.scalar("value"), table.dtype());
  require_values(index);
  const bool is_held = args.has("size");
  if (is_held) {
    require_aligned(table, dim, in[3], 0);
  } else {
    require_whole(table, {dim});
  }
  const Expr own = arranged(is_held ? in[3] : counting(*table.formula, table.extent(dim)), {dim}, table.ndim() + 1);
  Expr names = map<functors::Eq>(with_unit_dim(index, dim), own);
  for (int d = 0; d < table.ndim(); ++d) {
    require_corner(index, source, d);
    if (d != dim) require_corner(index, table, d);
    const formula::Extent extent = d == dim ? index.extent(d) : table.extent(d);
    if (source.extent(d) != extent) source = resized(source, d, extent);
    if (index.extent(d) != extent) names = resized(names, d < dim ? d : d + 1, extent);
  }
  const Meeting meeting(args);
  if (meeting.fold) return with_dims_of(in[0], met_formula(meeting, table, names, with_unit_dim(source, dim), dim));
  const Expr last = last_named(names, {dim + 1});
  return with_dims_of(in[0], overwritten(table, last, elements_at(source, dim, map<functors::Relu>(last))));
}

bool places_are_sharded(const Terms& in, const Args& args) {
  return product(in[1].shape()) > 0 && named_dim_is_sharded(in, args);
}

Term scatter_to_held_places(const Terms& in, const Args& args) {
  const int dim = dim_arg(in[0].outline(), args);
  const Term source = in.size() > 2 ? in[2]
                                    : in[1].call("full_like", {{"fill_value", args.scalar("value")},
                                                               {"dtype", std::string(name_of(in[0].dtype()))}});
  return in[0].with("_held_scatter", {in[1], source, in[0].flat_positions(dim)},
                    {{"dim", Scalar(dim)},
                     {"size", Scalar(in[0].shape()[dim])},
                     {"reduce", args.value("reduce")},
                     {"include_self", Scalar(Meeting(args).includes_self)}});
}

int64_t most_met(const RuleCall& call) {
  if (call.inputs[1].numel() == 0 || !call.args.has("reduce")) return 1;
  return at_least_1d(call.inputs[1]).shape()[dim_arg(call.inputs[1], call.args)] + 1;
}

}  // namespace

void declare_scatters(Catalog& catalog) {
  const auto add = [&](std::string_view signature) {
    return catalog.add(signature).formula(scatter_formula).gradient(scatter_gradient).reduction_length(most_met);
  };
  add("scatter(Tensor self, int dim, Tensor index, Tensor? src, Scalar? value|src, {add|multiply}? reduce) like m,n "
      "{shape:[m,k],dtype:int64,range:[0,n]} m,k dim=1")
      .forward(scatter_forward)
      .decompose(places_are_sharded, scatter_to_held_places);
  const auto reduce = [](Operands in, const Args& args) { return scattered("scatter_reduce", in, args); };
  add("scatter_reduce(Tensor self, int dim, Tensor index, Tensor src, {sum|prod|mean|amax|amin|max|min} reduce, "
      "bool include_self=true) like m,n {shape:[m,k],dtype:int64,range:[0,n]} m,k dim=1 reduce=amax")
      .forward(reduce)
      .decompose(places_are_sharded, scatter_to_held_places);
  add("_held_scatter(Tensor self, int dim, Tensor index, Tensor src, Tensor positions, int size, "
      "{add|multiply|sum|prod|mean|amax|amin|max|min}? reduce, bool include_self)")
      .forward(reduce);
}

}  // namespace shardsim::internal
