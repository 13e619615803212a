// Ops that repeat a tensor, or each of its elements.
#include "core/ops/declaration.hpp"
#include "core/ops/indices.hpp"
#include "core/ops/registry.hpp"
#include "core/tensor/scatters.hpp"

namespace shardsim::internal {
namespace {

/// One dimension, repeated: as a whole, or with the copies of each element side by side.
struct Repetition {
  /// Where the dimension that counts the copies stands, until the two are merged.
  int copies_dim() const { return interleaves ? dim + 1 : dim; }
  Dims with_copies(Dims shape) const {
    shape.insert(copies_dim(), times);
    check_shape(shape);
    return shape;
  }

  Tensor of(const Tensor& x) const {
    const Tensor copies = expand(unsqueeze(x, copies_dim()), with_copies(x.shape()));
    Dims shape = x.shape();
    shape[dim] *= times;
    return reshape(copies, shape);
  }
  Term of(const Term& x) const {
    const Dims shape = with_copies(x.shape());
    return x.along("unsqueeze", copies_dim())
        .call("expand", {{"size", Integers(shape.begin(), shape.end())}})
        .call("flatten", {{"start_dim", Scalar(dim)}, {"end_dim", Scalar(dim + 1)}});
  }
  Expr of(Expr x) const {
    formula::Extents shape = x.shape();
    shape.insert(shape.begin() + copies_dim(), times);
    return merged(stretched(with_unit_dim(x, copies_dim()), shape, 1U << static_cast<unsigned>(copies_dim())), dim,
                  dim + 1);
  }
  /// `size` is what the dimension had before.
  Tensor gradient(const Tensor& grad, int64_t size) const {
    Dims shape = grad.shape();
    shape[dim] = size;
    return fold_dim(Fold::Sum, reshape(widened(grad), with_copies(shape)), copies_dim());
  }

  int dim;
  int64_t times;
  bool interleaves;
};

/// Those of `repeat`, once the tensor has as many dimensions as there are counts.
std::vector<Repetition> tilings(const Args& args) {
  std::vector<Repetition> all;
  const Integers& repeats = args.integers("repeats");
  for (int d = 0; d < std::ssize(repeats); ++d) {
    if (repeats[d] < 0) refuse("repeat cannot repeat a dimension {} times", repeats[d]);
    if (repeats[d] != 1) all.push_back({d, repeats[d], false});
  }
  return all;
}

Tensor with_leading_unit(const Tensor& x) { return unsqueeze(x, 0); }
Term with_leading_unit(const Term& x) { return x.along("unsqueeze", 0); }
Expr with_leading_unit(Expr x) { return with_unit_dim(x, 0); }

template <class Value>
Value tiled(Value x, const Args& args) {
  const int64_t ndim = std::ssize(args.integers("repeats"));
  if (ndim < x.ndim()) refuse("repeat needs a count for each of {} dimensions, and has {}", x.ndim(), ndim);
  if (ndim > limits::tensor_dims) refuse("{} repeats are past the limit of {} dimensions", ndim, limits::tensor_dims);
  while (x.ndim() < ndim) x = with_leading_unit(x);
  for (const Repetition& repetition : tilings(args)) x = repetition.of(x);
  return x;
}

Tensor repeat_gradient(const Tensor& x, const Tensor& output_grad, const Args& args) {
  const int added = output_grad.ndim() - x.ndim();
  Tensor grad = output_grad;
  for (const Repetition& repetition : tilings(args)) {
    grad = repetition.gradient(grad, repetition.dim < added ? 1 : x.shape()[repetition.dim - added]);
  }
  return reshape(grad, x.shape());
}

bool tiles_a_sharded_dim(const Terms& in, const Args& args) {
  const int added = static_cast<int>(args.integers("repeats").size()) - in[0].ndim();
  return std::ranges::any_of(
      tilings(args), [&](const Repetition& one) { return one.dim >= added && in[0].is_sharded({one.dim - added}); });
}

/// No rule shards dimensions of two sizes. The decomposition's reshape works those shards out.
void rules_of_unrepeated_dims(RuleSet& rules) {
  rules.derive();
  std::erase_if(rules.rules, [&](const AxisRule& rule) {
    const Placement& from = rule.inputs[0];
    const Placement& to = rule.outputs[0];
    return from.is_shard() && to.is_shard() && rules.inputs[0].shape()[from.dim] != rules.outputs[0].shape()[to.dim];
  });
}

// `repeat_interleave` has three forms: a tensor and a number, a tensor and counts, and counts alone, which give the
// positions that the second form reads.

int interleaved_dim(const Dims& shape, const Args& args) {
  return args.has("dim") ? dim_of(shape, args.integer("dim")) : 0;
}

Tensor repeated_positions(const Tensor& counts, const Args& args) {
  require_index("repeat_interleave", counts);
  if (counts.ndim() != 1)
    refuse("repeat_interleave needs a vector of repeats, not shape {}", to_string(counts.shape()));
  if (!args.has("output_size"))
    refuse("repeat_interleave by a tensor needs \"output_size\": a shape cannot depend on data");
  const int64_t size = args.integer("output_size");
  check_shape({size});
  if (any_true(apply<functors::Lt>(counts, 0))) refuse("repeat_interleave cannot take negative repeats");
  const Tensor wide = cast(counts, DType::Int64);
  if (any_true(apply<functors::Gt>(wide, Scalar(size))) ||
      any_true(apply<functors::Ne>(fold_dim(Fold::Sum, wide, 0), Scalar(size)))) {
    refuse("the repeats of repeat_interleave do not add up to its \"output_size\" of {}", size);
  }
  return cast(cumsum(narrow(times_named(cumsum(wide, 0), 0, size + 1), 0, 0, size), 0), counts.dtype());
}

/// For the second form, as `gather` takes them from a tensor of `shape`.
Tensor interleaved_index(Dims shape, int dim, const Tensor& counts, const Args& args) {
  if (counts.ndim() > 1 || (counts.numel() != 1 && counts.numel() != shape[dim])) {
    refuse("repeat_interleave: repeats of shape {} do not fit dimension {} of shape {}", to_string(counts.shape()), dim,
           to_string(shape));
  }
  const Tensor positions = repeated_positions(expand(counts, {shape[dim]}), args);
  Dims along = Dims::filled(shape.size(), 1);
  along[dim] = shape[dim] = positions.numel();
  return expand(reshape(positions, along), shape);
}

Tensor repeat_interleave(Operands in, const Args& args) {
  if (in.size() == 2 && args.has("repeats"))
    refuse(R"(repeat_interleave is given "repeats" both in "in" and in "args")");
  if (in.size() == 1 && !args.has("repeats")) {
    if (args.has("dim")) refuse(R"(repeat_interleave along a "dim" needs "repeats")");
    return repeated_positions(in[0], args);
  }
  const Tensor x = args.has("dim") ? in[0] : reshape(in[0], {in[0].numel()});
  const int dim = args.has("dim") ? existing_dim("repeat_interleave", x, args) : 0;
  if (in.size() == 2) return gather(x, dim, interleaved_index(x.shape(), dim, in[1], args));
  if (args.integer("repeats") < 0) refuse("repeat_interleave cannot take negative repeats");
  Tensor result = Repetition{dim, args.integer("repeats"), true}.of(x);
  if (args.has("output_size") && args.integer("output_size") != result.shape()[dim]) {
    refuse("the \"output_size\" of repeat_interleave is {}, not {}", result.shape()[dim], args.integer("output_size"));
  }
  return result;
}

Tensor repeat_interleave_gradient(const GradientCall& call, size_t /*input*/) {
  const Tensor& x = call.inputs[0];
  const Tensor& grad = call.output_grads[0];
  const Dims shape = call.args.has("dim") ? x.shape() : Dims{x.numel()};
  const int dim = interleaved_dim(shape, call.args);
  if (call.inputs.size() == 1) {
    return reshape(Repetition{dim, call.args.integer("repeats"), true}.gradient(grad, shape[dim]), x.shape());
  }
  const Tensor index = interleaved_index(shape, dim, call.inputs[1], call.args);
  return reshape(scatter_add(expand(zeros({}, grad), shape), dim, index, grad), x.shape());
}

/// A position is the number of runs that end at or before it.
Expr repeated_positions(Expr counts, const Args& args) {
  require_values(counts);
  const Args along{{"dim", Scalar(0)}};
  const Expr ends = with_unit_dim(builtin("cumsum").formula({{counts}, along, 1})[0], 1);
  const Expr has_ended = map<functors::Le>(ends, counting(*counts.formula, args.integer("output_size")));
  return sum(converted(has_ended, counts.dtype()), {0});
}

Expr repeat_interleave_formula(const Exprs& in, const Args& args) {
  if (in.size() == 1 && !args.has("repeats")) return repeated_positions(in[0], args);
  const Expr x = args.has("dim") ? in[0] : merged(at_least_1d(in[0]), 0, in[0].ndim());
  const int dim = interleaved_dim(x.outline().shape(), args);
  if (args.has("output_size")) require_whole(x, {dim});
  if (in.size() == 1) return Repetition{dim, args.integer("repeats"), true}.of(x);
  return rows_at(x, dim, repeated_positions(stretched(whole_and_flat(in[1]), {x.extent(dim)}, 1), args));
}

bool interleaves_a_sharded_dim(const Terms& in, const Args& args) {
  return (in.size() == 2 || args.has("repeats")) && named_dim_is_sharded(in, args);
}

Term interleaved(const Terms& in, const Args& args) {
  const Term x = args.has("dim") ? in[0] : in[0].call("flatten");
  const int dim = interleaved_dim(x.shape(), args);
  if (in.size() == 1) return Repetition{dim, args.integer("repeats"), true}.of(x);
  const Term positions = in[1]
                             .call("expand", {{"size", Integers{x.shape()[dim]}}})
                             .call("repeat_interleave", {{"output_size", args.scalar("output_size")}});
  return x.with("index_select", {positions}, {{"dim", Scalar(dim)}});
}

}  // namespace

void declare_repeats(Catalog& catalog) {
  catalog.add("repeat(Tensor self, int[] repeats) like repeats=[2,1]")
      .forward([](Operands in, const Args& args) { return tiled(in[0], args); })
      .formula([](const Exprs& in, const Args& args) { return tiled(in[0], args); })
      .gradient(repeat_gradient)
      .rules(rules_of_unrepeated_dims)
      .decompose(tiles_a_sharded_dim, [](const Terms& in, const Args& args) { return tiled(in[0], args); });
  catalog
      .add(
          "repeat_interleave(Tensor self, Tensor? repeats, int? repeats, int? dim, int? output_size) like repeats=2 "
          "dim=0")
      .forward(repeat_interleave)
      .formula(repeat_interleave_formula)
      .gradient(repeat_interleave_gradient)
      .rules(rules_of_unrepeated_dims)
      .decompose(interleaves_a_sharded_dim, interleaved);
}

}  // namespace shardsim::internal
