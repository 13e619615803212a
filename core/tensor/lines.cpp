// Reductions, scans and sorts: work along one dimension.
#include <limits>

#include "core/tensor/host_device.hpp"
#include "core/tensor/launch.hpp"
#include "core/tensor/math.hpp"
#include "core/tensor/pointwise.hpp"

namespace shardsim::internal {
namespace {

Tensor dense_in_compute_type(const Tensor& x) {
  return x.dtype() == compute_type(x.dtype()) ? contiguous(x) : cast(x, compute_type(x.dtype()));
}

/// Lines along the dimensions from `first` to `last` of a dense `input`.
LineCall lines_of(const Tensor& input, int first, int last, const Tensor& output) {
  LineCall call{input.dtype(), input.batch(), 1, 1, input.bytes(), output.bytes()};
  for (int d = 0; d < input.ndim(); ++d) {
    int64_t& part = d < first ? call.outer : d <= last ? call.length : call.inner;
    part *= input.shape()[d];
  }
  return call;
}

Scalar identity_of(Fold fold, DType dtype) {
  if (fold == Fold::Sum || fold == Fold::Product) return fold == Fold::Product ? 1 : 0;
  const bool highest = fold == Fold::Min;
  if (!is_floating(dtype)) return highest ? facts_of(dtype).highest : facts_of(dtype).lowest;
  return (highest ? 1 : -1) * std::numeric_limits<double>::infinity();
}

Reducer reducer_of(Fold fold) {
  if (fold == Fold::Sum) return Reducer::Sum;
  if (fold == Fold::Product) return Reducer::Product;
  return fold == Fold::Max ? Reducer::Max : Reducer::Min;
}

Tensor with_dims_last(const Tensor& x, const Dims& dims) {
  Dims order;
  for (int d = 0; d < x.ndim(); ++d) {
    if (!dims.contains(d)) order.push_back(d);
  }
  for (const int64_t d : dims) order.push_back(d);
  return permute(x, order);
}

}  // namespace

Dims reduced_shape(const Dims& shape, const Dims& dims, bool keep) {
  Dims result;
  for (int d = 0; d < shape.size(); ++d) {
    if (keep || !dims.contains(d)) result.push_back(dims.contains(d) ? 1 : shape[d]);
  }
  return result;
}

Tensor fold_dim(Fold fold, const Tensor& x, int dim) { return fold_dims(fold, x, {dim}, false); }

Tensor fold_dims(Fold fold, const Tensor& x, const Dims& dims, bool keep) {
  if (dims.empty()) return x;
  const Dims shape = reduced_shape(x.shape(), dims, keep);
  x.note_read();
  if (!needs_kernel(x)) return full(shape, identity_of(fold, x.dtype()), x.dtype(), x.device(), x.batch());
  const bool adjacent = dims.back() - dims[0] + 1 == dims.size();
  const Tensor input = adjacent ? dense_in_compute_type(x) : dense_in_compute_type(with_dims_last(x, dims));
  const int first = adjacent ? static_cast<int>(dims[0]) : x.ndim() - dims.size();
  Tensor output = Tensor::empty(shape, input.dtype(), x.device(), x.batch());
  x.device()->reduce(lines_of(input, first, first + dims.size() - 1, output), reducer_of(fold));
  if (output.dtype() != x.dtype()) output = cast(output, x.dtype());
  return output;
}

Tensor sum_to(const Tensor& x, const Dims& shape) {
  const int added = x.ndim() - shape.size();
  Dims dims;
  for (int d = 0; d < x.ndim(); ++d) {
    if (d < added || shape[d - added] != x.shape()[d]) dims.push_back(d);
  }
  return dims.empty() ? x : reshape(fold_dims(Fold::Sum, x, dims, false), shape);
}

bool any_true(const Tensor& mask) {
  if (!needs_kernel(mask)) return false;
  const Tensor flat = reshape(reshape(mask, {mask.numel()}).batch_as_dim(), {mask.batch() * mask.numel()});
  return to_device(fold_dim(Fold::Max, flat, 0), serial_host()).at(0).integer() != 0;
}

Tensor arg_extreme(Fold fold, const Tensor& x, int dim) {
  Dims shape = x.shape();
  shape[dim] = 1;
  Tensor output = Destination{&x}.empty(shape, DType::Int64);
  if (!needs_kernel(output)) return output;
  const Tensor input = dense_in_compute_type(x);
  x.device()->reduce(lines_of(input, dim, dim, output), fold == Fold::Max ? Reducer::ArgMax : Reducer::ArgMin);
  return output;
}

Tensor cumsum(const Tensor& x, int dim) {
  const Tensor input = dense_in_compute_type(x);
  const Tensor output = Destination{&x}.empty(x.shape(), input.dtype());
  if (needs_kernel(output)) x.device()->scan(lines_of(input, dim, dim, output));
  return cast(output, x.dtype());
}

Tensor argsort(const Tensor& x, int dim, bool descending) {
  const Tensor input = dense_in_compute_type(x);
  Tensor output = Destination{&x}.empty(x.shape(), DType::Int64);
  if (needs_kernel(output)) x.device()->argsort(lines_of(input, dim, dim, output), descending);
  return output;
}

Tensor softmax(const Tensor& x, int dim) {
  const Tensor input = dense_in_compute_type(x);
  Tensor output = Destination{&x}.empty(x.shape(), input.dtype());
  if (needs_kernel(output) && !x.device()->softmax(lines_of(input, dim, dim, output))) {
    output = apply<functors::Exp>(input - fold_dims(Fold::Max, input, {dim}, true));
    output = apply<functors::Div>(output, fold_dims(Fold::Sum, output, {dim}, true));
  }
  return cast(output, x.dtype());
}

}  // namespace shardsim::internal
