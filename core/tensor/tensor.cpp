#include "core/tensor/tensor.hpp"

#include "core/tensor/element.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/scratch_meter.hpp"

namespace shardsim::internal {
namespace {

int64_t offset_of(const Tensor& x, int64_t index) {
  int64_t offset = 0;
  for (int d = x.ndim() - 1; d >= 0; --d) {
    offset += index % x.shape()[d] * x.strides()[d];
    index /= x.shape()[d];
  }
  return offset;
}

}  // namespace

Tensor Tensor::empty(const Dims& shape, DType dtype, Device* device, int64_t batch) {
  check_shape(shape);
  Tensor result;
  result.device_ = device;
  result.batch_ = batch;
  result.dtype_ = dtype;
  result.shape_ = shape;
  result.strides_ = shape;
  int64_t count = 1;
  for (int d = shape.size() - 1; d >= 0; --d) {
    result.strides_[d] = count;
    count *= shape[d];
  }
  result.batch_stride_ = count;
  if (device == nullptr) ScratchMeter::note(static_cast<double>(count * size_of(dtype)));
  if (device == nullptr || count == 0) return result;
  if (batch > 1) check_shape({batch, count});
  result.storage_ = device->allocate(static_cast<size_t>(batch * count * size_of(dtype)));
  result.data_ = result.storage_.get();
  return result;
}

Tensor Tensor::watched(const Dims& shape, const Dims& strides, DType dtype) {
  Tensor result = abstract(shape, dtype).strided(shape, strides);
  result.storage_ = std::make_shared<std::byte>();
  return result;
}

Tensor Tensor::of(const Dims& shape, DType dtype, std::span<const Scalar> values) {
  check_shape(shape);
  if (product(shape) != std::ssize(values)) refuse("{} values do not fill shape {}", values.size(), to_string(shape));
  Tensor result = empty(shape, dtype, serial_host());
  const Tensor flat = result.strided({result.numel()}, {1});
  for (int64_t i = 0; i < std::ssize(values); ++i) flat.set(i, values[i]);
  return result;
}

bool Tensor::is_contiguous() const {
  int64_t count = 1;
  bool dense = true;
  for (int d = ndim() - 1; d >= 0; --d) {
    dense = dense && (shape_[d] == 1 || strides_[d] == count);
    count *= shape_[d];
  }
  return count == 0 || (dense && (batch_ == 1 || batch_stride_ == count));
}

Scalar Tensor::at(int64_t index) const {
  return visit_dtype(dtype_, [&]<class T>(T) -> Scalar {
    const T value = data<T>()[offset_of(*this, index)];
    if constexpr (std::is_same_v<T, bool>) {
      return value;
    } else {
      return convert<std::conditional_t<std::is_integral_v<T>, int64_t, double>>(value);
    }
  });
}

void Tensor::set(int64_t index, Scalar value) const {
  visit_dtype(dtype_, [&]<class T>(T) {
    data<T>()[offset_of(*this, index)] =
        is_floating(value.dtype()) ? convert<T>(value.real()) : convert<T>(value.integer());
  });
}

Tensor Tensor::strided(const Dims& shape, const Dims& strides, int64_t offset) const {
  Tensor result = *this;
  result.shape_ = shape;
  result.strides_ = strides;
  // The start of an empty view may lie outside the storage.
  if (data_ != nullptr && !shape.contains(0)) result.data_ += offset * size_of(dtype_);
  return result;
}

Tensor Tensor::rows(int64_t first, int64_t count, int64_t step) const {
  Tensor result = *this;
  if (batch_ > 1 && data_ != nullptr && !shape_.contains(0)) result.data_ += first * batch_stride_ * size_of(dtype_);
  result.batch_ = count;
  result.batch_stride_ = batch_ == 1 ? 0 : batch_stride_ * step;
  return result;
}

Tensor Tensor::batch_as_dim() const {
  Tensor result = *this;
  result.shape_.insert(0, batch_);
  result.strides_.insert(0, batch_stride_);
  result.batch_ = 1;
  result.batch_stride_ = 0;
  return result;
}

Tensor Tensor::dim_as_batch() const {
  Tensor result = *this;
  result.batch_ = shape_[0];
  result.batch_stride_ = strides_[0];
  result.shape_.erase(0);
  result.strides_.erase(0);
  return result;
}

}  // namespace shardsim::internal
