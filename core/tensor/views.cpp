#include <optional>

#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

/// Strides that walk `x`'s elements in row-major order under another shape, if there are any.
std::optional<Dims> reshaped_strides(const Tensor& x, const Dims& shape) {
  Dims strides = shape;
  // `left` elements, `step` apart, remain of the run of `x` that the new dimensions are being cut from.
  int next = x.ndim() - 1;
  int64_t left = 1;
  int64_t step = 1;
  for (int d = shape.size() - 1; d >= 0; --d) {
    while (left % shape[d] != 0) {
      const int64_t size = x.shape()[next];
      const int64_t stride = x.strides()[next--];
      if (size == 1) continue;
      if (left == 1) step = stride;
      if (stride != step * left) return std::nullopt;
      left *= size;
    }
    strides[d] = step;
    step *= shape[d];
    left /= shape[d];
  }
  return strides;
}

}  // namespace

std::string describe(const Tensor& x) { return fmt::format("{} {}", name_of(x.dtype()), to_string(x.shape())); }

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& other = a.size() >= b.size() ? b : a;
  for (int d = 0; d < other.size(); ++d) {
    int64_t& size = result[d + result.size() - other.size()];
    if (size == 1) size = other[d];
    if (other[d] != 1 && other[d] != size) refuse("shapes {} and {} do not broadcast", to_string(a), to_string(b));
  }
  return result;
}

Tensor narrow(const Tensor& x, int dim, int64_t start, int64_t length) {
  Dims shape = x.shape();
  if (start < 0 || length < 0 || start + length > shape[dim]) {
    refuse("{} elements from {} do not fit dimension {} of shape {}", length, start, dim, to_string(shape));
  }
  shape[dim] = length;
  return x.strided(shape, x.strides(), start * x.strides()[dim]);
}

Tensor box(const Tensor& x, const Dims& start, const Dims& extent) {
  int64_t offset = 0;
  for (int d = 0; d < x.ndim(); ++d) offset += start[d] * x.strides()[d];
  return x.strided(extent, x.strides(), offset);
}

Tensor reshape(const Tensor& x, const Dims& shape) {
  if (shape == x.shape()) return x;
  check_shape(shape);
  if (product(shape) != x.numel()) refuse("shape {} cannot be viewed as {}", to_string(x.shape()), to_string(shape));
  if (x.numel() == 0) return Tensor::empty(shape, x.dtype(), x.device(), x.batch());
  if (const std::optional<Dims> strides = reshaped_strides(x, shape)) return x.strided(shape, *strides);
  return reshape(contiguous(x), shape);
}

Tensor expand(const Tensor& x, const Dims& shape) {
  check_shape(shape);
  const int added = shape.size() - x.ndim();
  Dims strides = Dims::filled(shape.size(), 0);
  for (int d = 0; d < x.ndim(); ++d) {
    if (added < 0 || (x.shape()[d] != 1 && x.shape()[d] != shape[d + added])) {
      refuse("shape {} cannot be expanded to {}", to_string(x.shape()), to_string(shape));
    }
    if (x.shape()[d] != 1) strides[d + added] = x.strides()[d];
  }
  return x.strided(shape, strides);
}

Tensor permute(const Tensor& x, const Dims& order) {
  Dims shape;
  Dims strides;
  for (const int64_t d : order) {
    shape.push_back(x.shape()[static_cast<int>(d)]);
    strides.push_back(x.strides()[static_cast<int>(d)]);
  }
  return x.strided(shape, strides);
}

Tensor transpose(const Tensor& x, int a, int b) {
  Dims shape = x.shape();
  Dims strides = x.strides();
  std::swap(shape[a], shape[b]);
  std::swap(strides[a], strides[b]);
  return x.strided(shape, strides);
}

Tensor unsqueeze(const Tensor& x, int dim) {
  Dims shape = x.shape();
  Dims strides = x.strides();
  shape.insert(dim, 1);
  strides.insert(dim, 0);
  return x.strided(shape, strides);
}

Tensor flip(const Tensor& x, int dim) {
  Dims strides = x.strides();
  strides[dim] = -strides[dim];
  return x.strided(x.shape(), strides, (x.shape()[dim] - 1) * x.strides()[dim]);
}

}  // namespace shardsim::internal
