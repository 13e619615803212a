#pragma once

#include "core/ops/args.hpp"
#include "core/tensor/tensor.hpp"

// Reads the arguments that name dimensions. As in PyTorch, a 0-dim tensor takes dimension 0 or -1.
namespace shardsim::internal {

/// In [0, ndim + added). Refuses a `dim` that is out of range.
int dim_of(const Dims& shape, int64_t dim, int added = 0);
inline int dim_arg(const Tensor& x, const Args& args) { return dim_of(x.shape(), args.integer("dim")); }
/// As `dim_arg`, for an op that refuses a 0-dim tensor.
int existing_dim(std::string_view op, const Tensor& x, const Args& args);
/// In rising order, and none for a 0-dim tensor. Refuses a repeat.
Dims distinct_dims(const Dims& shape, const Integers& dims);
/// Those that "dim" names, or all if it is absent or empty.
Dims named_dims(const Dims& shape, const Args& args);
Dims dims_between(int first, int end);

/// The product of the sizes of `dims`.
int64_t count_over(const Dims& shape, const Dims& dims);
/// Shape [1] for a 0-dim tensor.
inline Tensor at_least_1d(const Tensor& x) { return x.ndim() > 0 ? x : x.strided({1}, {1}); }

}  // namespace shardsim::internal
