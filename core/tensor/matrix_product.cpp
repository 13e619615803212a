#include "core/tensor/launch.hpp"
#include "core/tensor/math.hpp"
#include "core/tensor/scratch_meter.hpp"

namespace shardsim::internal {
namespace {

Dims leading(const Tensor& x) {
  Dims shape = x.shape();
  shape.pop_back();
  shape.pop_back();
  return shape;
}

Dims with_matrix(Dims shape, int64_t rows, int64_t columns) {
  shape.push_back(rows);
  shape.push_back(columns);
  return shape;
}

/// `x` as a 2-D tensor whose batch runs over the given batch and the `stack` that its leading dimensions broadcast to.
Tensor as_matrices(const Tensor& x, const Dims& stack, int64_t batch) {
  Tensor wide = cast(x, compute_type(x.dtype()));
  if (stack.empty()) return wide;
  const int64_t rows = x.shape()[x.ndim() - 2];
  const int64_t columns = x.shape().back();
  const Tensor spread = expand(wide, with_matrix(stack, rows, columns)).rows(0, batch);
  return reshape(spread.batch_as_dim(), {batch * product(stack), rows, columns}).dim_as_batch();
}

/// No one stride walks matrices that broadcast along only some of the stack, so `as_matrices` copies them.
void note_copy(const Tensor& x, const Dims& stack) {
  const int64_t own = product(leading(x));
  if (own <= 1 || own == product(stack)) return;
  const int64_t copies = product(stack) / own;
  ScratchMeter::note(static_cast<double>(x.numel() * size_of(compute_type(x.dtype()))) * static_cast<double>(copies));
}

MatmulCall::Matrices matrices_of(const Tensor& x) {
  return {x.bytes(), x.batch() == 1 ? 0 : x.batch_stride(), x.strides()[0], x.strides()[1]};
}

}  // namespace

Tensor matrix_product(const Tensor& a, const Tensor& b) {
  const int64_t rows = a.shape()[a.ndim() - 2];
  const int64_t depth = a.shape().back();
  const int64_t columns = b.shape().back();
  if (depth != b.shape()[b.ndim() - 2]) {
    refuse("shapes {} and {} cannot be multiplied", to_string(a.shape()), to_string(b.shape()));
  }
  if (a.dtype() != b.dtype() || a.dtype() == DType::Bool) {
    refuse("{} and {} cannot be multiplied: they need one dtype, other than bool", describe(a), describe(b));
  }
  const Dims stack = broadcast_shapes(leading(a), leading(b));
  const Dims shape = with_matrix(stack, rows, columns);
  if (a.ndim() > 2 && b.ndim() == 2) {
    return reshape(matrix_product(reshape(a, {product(stack) * rows, depth}), b), shape);
  }
  const Destination destination{&a, &b};
  const DType dtype = compute_type(a.dtype());
  if (depth == 0) return full(shape, 0, dtype, destination.device(), destination.batch());
  Tensor output = destination.empty(shape, dtype);
  if (output.is_abstract()) {
    note_copy(a, stack);
    note_copy(b, stack);
  }
  if (!needs_kernel(output)) return output;
  const Tensor left = as_matrices(a, stack, destination.batch());
  const Tensor right = as_matrices(b, stack, destination.batch());
  destination.device()->matmul({dtype, destination.batch() * product(stack), rows, depth, columns, matrices_of(left),
                                matrices_of(right), output.bytes()});
  return output;
}

}  // namespace shardsim::internal
