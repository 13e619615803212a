#pragma once

#include <span>
#include <string>

#include "core/tensor/tensor.hpp"

// What the engine and the checks need of tensors. Every function maps over the batch and accepts abstract tensors.
namespace shardsim::internal {

enum class Fold : uint8_t { Sum, Product, Max, Min };

/// "float32 [2, 3]".
std::string describe(const Tensor& x);
/// Refuses shapes that do not broadcast.
Dims broadcast_shapes(const Dims& a, const Dims& b);
/// `shape` after a reduction over `dims`.
Dims reduced_shape(const Dims& shape, const Dims& dims, bool keep);

Tensor full(const Dims& shape, Scalar value, DType dtype, Device* device, int64_t batch = 1);
/// 0, 1, ... count - 1, as Int64.
Tensor arange(int64_t count, Device* device);

// Views.
Tensor narrow(const Tensor& x, int dim, int64_t start, int64_t length);
/// The box of `extent` whose first corner is `start`.
Tensor box(const Tensor& x, const Dims& start, const Dims& extent);
/// A view where the strides allow one, else a copy.
Tensor reshape(const Tensor& x, const Dims& shape);
/// `x` must broadcast to `shape`.
Tensor expand(const Tensor& x, const Dims& shape);
Tensor permute(const Tensor& x, const Dims& order);
Tensor transpose(const Tensor& x, int a, int b);
Tensor unsqueeze(const Tensor& x, int dim);
Tensor flip(const Tensor& x, int dim);

/// These return `x` itself where it is already what is asked for.
Tensor contiguous(const Tensor& x);
Tensor cast(const Tensor& x, DType dtype);
/// Float32 for the half types.
inline Tensor widened(const Tensor& x) { return is_half(x.dtype()) ? cast(x, DType::Float32) : x; }
/// A contiguous copy on `device`, made in one transfer.
Tensor to_device(const Tensor& x, Device* device);

/// Writes `source`, broadcast and cast, into `target` on the same device.
void copy_into(const Tensor& target, const Tensor& source);
/// The arrays of `x`'s batch that `rows` lists, as a new batch.
Tensor take_rows(const Tensor& x, std::span<const int64_t> rows);
/// Joins tensors whose shapes differ only in `dim`, in their promoted dtype.
Tensor concatenate(std::span<const Tensor> parts, int dim);

/// Whether two tensors have the same shape, dtype and bytes. False, too, where their device cannot tell.
bool is_known_identical(const Tensor& a, const Tensor& b);

/// Adds tensors of one shape and dtype up from first to last, in their compute type if they are floats.
Tensor sum_in_order(std::span<const Tensor> terms);
/// The same, of their absolute values.
Tensor sum_of_sizes(std::span<const Tensor> terms);

// Operands broadcast, and the result has their promoted dtype.
/// Max and Min keep NaN. On bool, Sum and Max are "or", and Product and Min are "and".
Tensor combine(Fold fold, const Tensor& a, const Tensor& b);
Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator-(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, Scalar b);
Tensor operator/(const Tensor& a, Scalar b);
Tensor abs(const Tensor& x);
Tensor pow(const Tensor& x, Scalar exponent);

/// Folds away `dim`, keeping the dtype. An empty dimension gives the fold's identity.
Tensor fold_dim(Fold fold, const Tensor& x, int dim);
/// The same for several distinct dimensions, in rising order. With `keep`, they stay with size 1.
Tensor fold_dims(Fold fold, const Tensor& x, const Dims& dims, bool keep);
/// Undoes a broadcast from `shape`, by summing.
Tensor sum_to(const Tensor& x, const Dims& shape);
/// Whether any array of a bool tensor's batch holds true; false if it is abstract. Waits for the device.
bool any_true(const Tensor& mask);

/// The first position of the Max or Min along a `dim` that is not empty, which stays with size 1.
Tensor arg_extreme(Fold fold, const Tensor& x, int dim);
Tensor cumsum(const Tensor& x, int dim);
/// Stable, with NaN as the largest value.
Tensor argsort(const Tensor& x, int dim, bool descending);
Tensor softmax(const Tensor& x, int dim);

/// torch.matmul, for operands of at least two dimensions. The result has their compute type.
Tensor matrix_product(const Tensor& a, const Tensor& b);

// `index` has as many dimensions as `table`, and is no larger in any but `dim`. One out of range is refused.
Tensor gather(const Tensor& table, int dim, const Tensor& index);
/// A new tensor. `values` has the shape of `index`.
Tensor scatter_add(const Tensor& table, int dim, const Tensor& index, const Tensor& values);

}  // namespace shardsim::internal
