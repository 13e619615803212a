// `grouped_mm`: one matrix product for each group of rows, of columns or of the terms that are summed.
//
// Its internal form takes, in place of `offs`, where each group starts and ends, and the positions that the operands
// hold of the dimension that is cut into groups. Both the groups and that dimension can then be sharded.
#include "core/ops/declaration.hpp"
#include "core/ops/registry.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/launch.hpp"

namespace shardsim::internal {
namespace {

/// A stack with a matrix for each group, or one matrix that is cut into groups along `cut`.
struct Grouped {
  Grouped transposed() const { return {transpose(tensor, tensor.ndim() - 2, tensor.ndim() - 1), 1 - cut}; }
  Tensor part(int64_t row, int64_t group, int64_t start, int64_t length) const {
    const Tensor own = tensor.rows(row);
    if (own.ndim() == 2) return narrow(own, cut, start, length);
    return reshape(narrow(own, 0, group, 1), {own.shape()[1], own.shape()[2]});
  }

  Tensor tensor;
  int cut;
};

/// Which dimension is cut into groups, in each operand that is a matrix and in the result.
struct GroupedDim {
  GroupedDim(int left_ndim, int right_ndim)
      : left(right_ndim == 3 ? 0 : 1),
        right(left_ndim == 3 ? 1 : 0),
        result(right),
        operand(left_ndim == 2 ? 0 : 1),
        is_summed(left_ndim == right_ndim) {}
  int of_operand() const { return operand == 0 ? left : right; }

  int left;
  int right;
  int result;
  /// One that has it.
  int operand;
  bool is_summed;
};

std::vector<int64_t> integers_on_host(const Tensor& x, int64_t row) {
  const Tensor host = to_device(cast(x.rows(row), DType::Int64), serial_host());
  return {host.data<int64_t>(), host.data<int64_t>() + host.numel()};
}

/// The start and the length of each group in a dimension of `size`, for one array of the batch.
std::vector<std::pair<int64_t, int64_t>> group_ranges(Operands bounds, int64_t size, int64_t row) {
  std::vector<int64_t> starts = integers_on_host(bounds[0], row);
  std::vector<int64_t> ends = starts;
  if (bounds.size() == 1) {
    starts.insert(starts.begin(), 0);
  } else {
    ends = integers_on_host(bounds[1], row);
    const std::vector<int64_t> held = integers_on_host(bounds[2], row);
    for (std::vector<int64_t>* side : {&starts, &ends}) {
      for (int64_t& bound : *side) bound = std::ranges::lower_bound(held, bound) - held.begin();
    }
  }
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (size_t group = 0; group < ends.size(); ++group) {
    const int64_t start = std::clamp<int64_t>(starts[group], 0, size);
    ranges.emplace_back(start, std::clamp(ends[group], start, size) - start);
  }
  return ranges;
}

/// In the compute type. The bounds are read on the host, so that the work is that of one product, whatever the number
/// of groups.
Tensor grouped_product(const Grouped& a, const Grouped& b, Operands bounds, const Dims& shape, int cut) {
  Destination destination{&a.tensor, &b.tensor};
  for (const Tensor& bound : bounds) destination.add(bound);
  const Grouped result{full(shape, 0, compute_type(a.tensor.dtype()), destination.device(), destination.batch()), cut};
  if (!needs_kernel(result.tensor)) return result.tensor;
  const Grouped& matrix = a.tensor.ndim() == 2 ? a : b;
  for (int64_t row = 0; row < destination.batch(); ++row) {
    int64_t group = 0;
    for (const auto& [start, length] : group_ranges(bounds, matrix.tensor.shape()[matrix.cut], row)) {
      if (length > 0) {
        const Tensor sums = result.part(row, group, start, length);
        copy_into(sums, sums + matrix_product(a.part(row, group, start, length), b.part(row, group, start, length)));
      }
      ++group;
    }
  }
  return result.tensor;
}

void check_grouped(Operands in) {
  const Tensor& a = in[0];
  const Tensor& b = in[1];
  require_floating("grouped_mm", a);
  if (a.dtype() != b.dtype() || std::min(a.ndim(), b.ndim()) < 2 || std::max(a.ndim(), b.ndim()) > 3) {
    refuse("grouped_mm needs two tensors of one dtype and 2 or 3 dimensions, not {} and {}", describe(a), describe(b));
  }
  if (a.shape().back() != b.shape()[b.ndim() - 2]) {
    refuse("shapes {} and {} cannot be multiplied", to_string(a.shape()), to_string(b.shape()));
  }
  if ((a.ndim() == 2 || b.ndim() == 2) != (in.size() > 2))
    refuse("grouped_mm takes offs if, and only if, an operand is a matrix");
  if (in.size() > 2 && (in[2].dtype() != DType::Int32 || in[2].ndim() != 1)) {
    refuse("grouped_mm needs a vector of int32 as its offs, not {}", describe(in[2]));
  }
  const int64_t groups = in[in.size() > 2 ? 2 : 0].shape()[0];
  for (const Tensor& x : in.first(2)) {
    if (x.ndim() == 3 && x.shape()[0] != groups)
      refuse("grouped_mm has {} groups, which shape {} does not", groups, to_string(x.shape()));
  }
}

Tensor grouped_mm(Operands in, const Args& /*args*/) {
  check_grouped(in);
  if (in.size() == 2) return cast(matrix_product(in[0], in[1]), in[0].dtype());
  const GroupedDim cut(in[0].ndim(), in[1].ndim());
  Dims shape{in[0].shape()[in[0].ndim() - 2], in[1].shape().back()};
  if (cut.is_summed) shape.insert(0, in[2].numel());
  return cast(grouped_product({in[0], cut.left}, {in[1], cut.right}, in.subspan(2), shape, cut.result), in[0].dtype());
}

Tensor grouped_mm_gradient(const GradientCall& call, size_t input) {
  const Operands in = call.inputs;
  const GroupedDim cut(in[0].ndim(), in[1].ndim());
  const Grouped grad{call.output_grads[0], cut.result};
  const Grouped left = input == 0 ? grad : Grouped{in[0], cut.left}.transposed();
  const Grouped right = input == 0 ? Grouped{in[1], cut.right}.transposed() : grad;
  if (in.size() == 2) return matrix_product(left.tensor, right.tensor);
  return grouped_product(left, right, in.subspan(2), in[input].shape(), input == 0 ? cut.left : cut.right);
}

/// Its terms have a dimension for the groups, the rows, the columns and what is summed.
Expr grouped_mm_formula(const Exprs& in, const Args& args) {
  if (in.size() == 2) return builtin("bmm").formula({in, args, 1})[0];
  const Expr a = in[0];
  const Expr b = in[1];
  const GroupedDim cut(a.ndim(), b.ndim());
  const Expr matrix = in[cut.operand];
  const bool is_held = in.size() > 3;
  const Expr ends = in[is_held ? 3 : 2];
  const auto before = [](int64_t index, int64_t /*size*/) { return index - 1; };
  const Expr starts = is_held ? in[2] : indexed(ends, 0, ends.extent(0), {"{} - 1", before}, 0);
  const Expr places = is_held ? in[4] : counting(*a.formula, matrix.extent(cut.of_operand()));
  require_aligned(a, a.ndim() - 1, b, b.ndim() - 2);
  require_aligned(places, 0, matrix, cut.of_operand());
  require_aligned(starts, 0, ends, 0);
  if (!cut.is_summed) require_aligned(in[1 - cut.operand], 0, ends, 0);

  const Expr place = arranged(places, {cut.is_summed ? 3 : 1 + cut.result}, 4);
  const Expr has_started = map<functors::Ge>(place, arranged(starts, {0}, 4));
  const Expr is_inside = map<functors::LogicalAnd>(has_started, map<functors::Lt>(place, arranged(ends, {0}, 4)));
  const Expr left = arranged(a, a.ndim() == 3 ? Dims{0, 1, 3} : Dims{1, 3}, 4);
  const Expr terms = left * arranged(b, b.ndim() == 3 ? Dims{0, 3, 2} : Dims{3, 2}, 4);
  return sum(where(is_inside, terms, false), cut.is_summed ? Dims{3} : Dims{0, 3});
}

bool groups_are_sharded(const Terms& in, const Args& /*args*/) {
  if (in.size() == 2) return false;
  const GroupedDim cut(in[0].ndim(), in[1].ndim());
  return in[0].is_sharded({in[0].ndim() == 3 ? 0 : cut.left}) || in[1].is_sharded({in[1].ndim() == 3 ? 0 : cut.right});
}

Term product_of_held_groups(const Terms& in, const Args& /*args*/) {
  const GroupedDim cut(in[0].ndim(), in[1].ndim());
  const Term bounds = in[2].reduced().call("constant_pad_nd", {{"pad", Integers{1, 0}}});
  return in[0].with("_held_grouped_mm",
                    {in[1], bounds.call("slice", {{"end", Scalar(-1)}}), bounds.call("slice", {{"start", Scalar(1)}}),
                     in[cut.operand].flat_positions(cut.of_operand())});
}

}  // namespace

void declare_grouped_products(Catalog& catalog) {
  const auto add = [&](std::string_view signature) {
    return catalog.add(signature)
        .forward(grouped_mm)
        .formula(grouped_mm_formula)
        .gradient(grouped_mm_gradient)
        .reduction_length([](const RuleCall& call) { return call.inputs[0].shape().back(); });
  };
  add("grouped_mm(Tensor self, Tensor mat2, Tensor? offs) like m,k g,k,n {shape:[g],dtype:int32,range:[0,m]}")
      .decompose(groups_are_sharded, product_of_held_groups);
  add("_held_grouped_mm(Tensor self, Tensor mat2, Tensor starts, Tensor ends, Tensor positions)");
}

}  // namespace shardsim::internal
