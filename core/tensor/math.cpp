#include "core/tensor/math.hpp"

#include <numeric>

#include "core/tensor/host_device.hpp"
#include "core/tensor/launch.hpp"
#include "core/tensor/pointwise.hpp"

namespace shardsim::internal {
namespace {

Tensor copy_as(const Tensor& x, DType dtype, Device* device) {
  Tensor result = Tensor::empty(x.shape(), dtype, device, x.batch());
  assign(result, x);
  return result;
}

Tensor upload_integers(std::span<const int64_t> values, Device* device) {
  Tensor result = Tensor::empty({std::ssize(values)}, DType::Int64, device);
  if (needs_kernel(result)) device->upload(result.bytes(), std::as_bytes(values).data(), values.size_bytes());
  return result;
}

}  // namespace

bool is_known_identical(const Tensor& a, const Tensor& b) {
  if (a.is_abstract() || a.device() != b.device() || a.dtype() != b.dtype() || a.shape() != b.shape() ||
      a.batch() != b.batch()) {
    return false;
  }
  if (a.numel() == 0) return true;
  MapCall call;
  describe_walk(a.shape(), a.batch(), std::array{&a, &b}, call.extent, std::array{&call.output, call.inputs.data()});
  return a.device()->is_known_identical(call);
}

Tensor full(const Dims& shape, Scalar value, DType dtype, Device* device, int64_t batch) {
  Tensor result = Tensor::empty(shape, dtype, device, batch);
  assign(result, value);
  return result;
}

Tensor arange(int64_t count, Device* device) {
  if (device == nullptr) return Tensor::abstract({count}, DType::Int64);
  std::vector<int64_t> values(static_cast<size_t>(count));
  std::iota(values.begin(), values.end(), int64_t{0});
  return upload_integers(values, device);
}

Tensor contiguous(const Tensor& x) { return x.is_contiguous() ? x : copy_as(x, x.dtype(), x.device()); }

Tensor cast(const Tensor& x, DType dtype) { return x.dtype() == dtype ? x : copy_as(x, dtype, x.device()); }

Tensor to_device(const Tensor& x, Device* device) {
  if (x.is_abstract() || device == nullptr) return Tensor::empty(x.shape(), x.dtype(), nullptr, x.batch());
  if (x.device() == device) return contiguous(x);
  if (x.device()->is_host() && device->is_host()) return copy_as(x, x.dtype(), device);
  if (!x.device()->is_host() && !device->is_host()) return to_device(to_device(x, serial_host()), device);
  const Tensor source = contiguous(x);
  Tensor result = Tensor::empty(x.shape(), x.dtype(), device, x.batch());
  if (!needs_kernel(result)) return result;
  const auto bytes = static_cast<size_t>(x.batch() * x.numel() * size_of(x.dtype()));
  if (device->is_host()) {
    x.device()->download(result.bytes(), source.bytes(), bytes);
  } else {
    device->upload(result.bytes(), source.bytes(), bytes);
  }
  return result;
}

void copy_into(const Tensor& target, const Tensor& source) {
  const bool fits =
      source.shape() == target.shape() || broadcast_shapes(target.shape(), source.shape()) == target.shape();
  if (!fits || (source.batch() != 1 && source.batch() != target.batch())) {
    refuse("{} x {} cannot be copied into {} x {}", source.batch(), describe(source), target.batch(), describe(target));
  }
  source.note_read();
  if (!source.is_abstract()) assign(target, source);
}

Tensor take_rows(const Tensor& x, std::span<const int64_t> rows) {
  const int64_t count = std::ssize(rows);
  if (x.batch() == 1) return contiguous(x.rows(0, count));
  Dims shape = x.shape();
  shape.insert(0, count);
  Dims strides = Dims::filled(shape.size(), 0);
  strides[0] = 1;
  return gather(x.batch_as_dim(), 0, upload_integers(rows, x.device()).strided(shape, strides)).dim_as_batch();
}

Tensor concatenate(std::span<const Tensor> parts, int dim) {
  Destination destination;
  DType dtype = DType::Bool;
  Dims shape = parts[0].shape();
  shape[dim] = 0;
  for (const Tensor& part : parts) {
    Dims expected = shape;
    if (part.ndim() == shape.size()) expected[dim] = part.shape()[dim];
    if (part.shape() != expected) {
      refuse("shapes {} and {} cannot be joined along dimension {}", to_string(parts[0].shape()),
             to_string(part.shape()), dim);
    }
    shape[dim] += expected[dim];
    check_shape(shape);
    dtype = promote(dtype, part.dtype());
    destination.add(part);
  }
  Tensor result = destination.empty(shape, dtype);
  int64_t start = 0;
  for (const Tensor& part : parts) {
    assign(narrow(result, dim, start, part.shape()[dim]), part);
    start += part.shape()[dim];
  }
  return result;
}

Tensor combine(Fold fold, const Tensor& a, const Tensor& b) {
  if (fold == Fold::Sum) return a + b;
  if (fold == Fold::Product) return a * b;
  return fold == Fold::Max ? apply<functors::Maximum>(a, b) : apply<functors::Minimum>(a, b);
}

Tensor operator+(const Tensor& a, const Tensor& b) { return apply<functors::Add>(a, b, 1); }
Tensor operator-(const Tensor& a, const Tensor& b) { return apply<functors::Sub>(a, b, 1); }
Tensor operator*(const Tensor& a, const Tensor& b) { return apply<functors::Mul>(a, b); }
Tensor operator*(const Tensor& a, Scalar b) { return apply<functors::Mul>(a, b); }
Tensor operator/(const Tensor& a, Scalar b) { return apply<functors::Div>(a, b); }
Tensor abs(const Tensor& x) { return apply<functors::Abs>(x); }
Tensor pow(const Tensor& x, Scalar exponent) { return apply<functors::Pow>(x, exponent); }

}  // namespace shardsim::internal
