#pragma once

#include <span>

#include "core/tensor/tensor.hpp"

// What the engine and the checks need of tensors. Every function maps over the batch and accepts abstract tensors.
namespace shardsim::internal {

enum class Fold : uint8_t { Sum, Product, Max, Min };

Tensor full(const Dims& shape, Scalar value, DType dtype, Device* device, int64_t batch = 1);
/// 0, 1, ... count - 1, as Int64.
Tensor arange(int64_t count, Device* device);

// Views.
Tensor narrow(const Tensor& x, int dim, int64_t start, int64_t length);
/// The box of `extent` whose first corner is `start`.
Tensor box(const Tensor& x, const Dims& start, const Dims& extent);
/// A view where the strides allow one, else a copy.
Tensor reshape(const Tensor& x, const Dims& shape);

/// These return `x` itself where it is already what is asked for.
Tensor contiguous(const Tensor& x);
Tensor cast(const Tensor& x, DType dtype);
/// A contiguous copy on `device`, made in one transfer.
Tensor to_device(const Tensor& x, Device* device);

/// Writes `source`, broadcast and cast, into `target` on the same device.
void copy_into(const Tensor& target, const Tensor& source);
/// The arrays of `x`'s batch that `rows` lists, as a new batch.
Tensor take_rows(const Tensor& x, std::span<const int64_t> rows);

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

}  // namespace shardsim::internal
