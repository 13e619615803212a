#pragma once

#include <cstdint>
#include <string>

#include "core/base/inline_vector.hpp"
#include "core/base/limits.hpp"

namespace shardsim::internal {

/// Sizes, strides or coordinates. Kernels may add two dimensions to those of a user's tensor.
using Dims = InlineVector<int64_t, limits::tensor_dims + 2>;

/// The product of a shape that `check_shape` has passed.
inline int64_t product(const Dims& dims) {
  int64_t result = 1;
  for (const int64_t size : dims) result *= size;
  return result;
}

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// Refuses a negative size, and a shape whose nonzero sizes multiply to more than the limit.
void check_shape(const Dims& shape);

/// Maps a dimension in [-count, count) to [0, count), and refuses any other.
int wrap_dim(int64_t dim, int count);

/// The coordinates of element `index` of `shape`, in row-major order.
Dims unravel(int64_t index, const Dims& shape);

/// "[2, 3]".
std::string to_string(const Dims& dims);

}  // namespace shardsim::internal
