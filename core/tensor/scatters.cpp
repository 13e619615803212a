#include "core/tensor/scatters.hpp"

#include "core/tensor/launch.hpp"
#include "core/tensor/pointwise.hpp"

namespace shardsim::internal {
namespace {

Tensor filled(Dims shape, int dim, int64_t length, Scalar value, DType dtype, Device* device) {
  shape[dim] = length;
  return expand(full({}, value, dtype, device), shape);
}

/// An expanded index is sorted once, and not for each repeat.
Tensor without_repeated_lines(const Tensor& index, int dim) {
  Tensor lines = index;
  for (int d = 0; d < index.ndim(); ++d) {
    if (d != dim && index.strides()[d] == 0 && index.shape()[d] > 1) lines = narrow(lines, d, 0, 1);
  }
  return lines;
}

/// An index in rising order along `dim`, with equal elements in the order that they had.
class SortedIndex {
 public:
  SortedIndex(const Tensor& index, int dim) : dim_(dim) {
    const Tensor lines = without_repeated_lines(index, dim);
    order = argsort(lines, dim, false);
    keys = gather(lines, dim, order);
  }

  /// For each of `size` positions, the element of `labels` at the end of the run that names it, or -1.
  Tensor last_labels(const Tensor& labels, int64_t size) const {
    const int64_t length = keys.shape()[dim_];
    const Tensor changes = apply<functors::Ne>(narrow(keys, dim_, 0, length - 1), narrow(keys, dim_, 1, length - 1));
    const Tensor ends_run =
        concatenate(std::array{changes, filled(keys.shape(), dim_, 1, true, DType::Bool, keys.device())}, dim_);
    return scatter_add(filled(keys.shape(), dim_, size, -1, DType::Int64, keys.device()), dim_, keys,
                       apply<functors::Where>(ends_run, apply<functors::Add>(labels, 1, 1), 0));
  }

  Tensor order;
  Tensor keys;

 private:
  int dim_;
};

Tensor values_at(const Tensor& values, int dim, const Tensor& labels, const Dims& shape) {
  return gather(values, dim, expand(apply<functors::Relu>(labels), shape));
}

}  // namespace

Tensor times_named(const Tensor& index, int dim, int64_t size) {
  const Tensor lines = without_repeated_lines(index, dim);
  return scatter_add(filled(lines.shape(), dim, size, 0, DType::Int64, index.device()), dim, lines,
                     filled(lines.shape(), dim, lines.shape()[dim], 1, DType::Int64, index.device()));
}

Tensor scatter_copy(const Tensor& table, int dim, const Tensor& index, const Tensor& values) {
  if (index.numel() == 0) return table;
  const SortedIndex sorted(index, dim);
  const Tensor last = sorted.last_labels(sorted.order, table.shape()[dim]);
  return apply<functors::Where>(apply<functors::Ge>(last, 0), values_at(values, dim, last, table.shape()), table);
}

Tensor scatter_fold(Fold fold, const Tensor& table, int dim, const Tensor& index, const Tensor& values,
                    bool includes_table) {
  if (index.numel() == 0) return table;
  const int64_t size = table.shape()[dim];
  if (fold == Fold::Sum && includes_table) return scatter_add(table, dim, index, values);
  if (fold == Fold::Sum) {
    const Tensor is_named = cast(times_named(index, dim, size), DType::Bool);
    return scatter_add(apply<functors::Where>(is_named, Scalar(false), table), dim, index, values);
  }
  const SortedIndex sorted(index, dim);
  const Tensor in_order = widened(gather(values, dim, expand(sorted.order, values.shape())));
  Dims along = Dims::filled(index.ndim(), 1);
  along[dim] = index.shape()[dim];
  const Tensor last = sorted.last_labels(reshape(arange(along[dim], index.device()), along), size);
  const Tensor totals = values_at(running_fold(fold, in_order, dim, sorted.keys), dim, last, table.shape());
  const Tensor folded = cast(includes_table ? combine(fold, widened(table), totals) : totals, table.dtype());
  return apply<functors::Where>(apply<functors::Ge>(last, 0), folded, table);
}

Tensor running_fold(Fold fold, const Tensor& values, int dim, const Tensor& keys) {
  const int64_t length = values.shape()[dim];
  Tensor totals = values;
  // Each round doubles the stretch that every element is the fold of.
  for (int64_t reach = 1; reach < length; reach *= 2) {
    const Tensor later = narrow(totals, dim, reach, length - reach);
    Tensor joined = combine(fold, narrow(totals, dim, 0, length - reach), later);
    if (keys.defined()) {
      const Tensor shares_key =
          apply<functors::Eq>(narrow(keys, dim, 0, length - reach), narrow(keys, dim, reach, length - reach));
      if (!any_true(shares_key)) break;
      joined = apply<functors::Where>(shares_key, joined, later);
    }
    totals = concatenate(std::array{narrow(totals, dim, 0, reach), joined}, dim);
    if (!needs_kernel(totals)) break;
  }
  return totals;
}

void check_positions(const Tensor& index, int64_t size) {
  gather(filled({1}, 0, size, false, DType::Bool, index.device()), 0, reshape(index, {index.numel()}));
}

Tensor places_in(const Tensor& held, int64_t size, const Tensor& index) {
  const int64_t count = held.numel();
  const Tensor places = scatter_add(filled({1}, 0, size, count, DType::Int64, held.device()), 0, held,
                                    apply<functors::Sub>(arange(count, held.device()), Scalar(count), 1));
  return reshape(gather(places, 0, reshape(index, {index.numel()})), index.shape());
}

Tensor with_spare_place(const Tensor& x, int dim) {
  return concatenate(std::array{x, filled(x.shape(), dim, 1, 0, x.dtype(), x.device())}, dim);
}

}  // namespace shardsim::internal
