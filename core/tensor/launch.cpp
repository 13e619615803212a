#include "core/tensor/launch.hpp"

#include "core/tensor/host_device.hpp"

namespace shardsim::internal {
namespace {

/// `dim` counts in `ndim` dimensions, aligned at the right; -1 is the batch.
int64_t broadcast_stride(const Tensor& x, int dim, int ndim) {
  if (dim < 0) return x.batch() == 1 ? 0 : x.batch_stride();
  const int own = dim - (ndim - x.ndim());
  return own < 0 || x.shape()[own] == 1 ? 0 : x.strides()[own];
}

}  // namespace

void refuse_index(int64_t index, int64_t size) {
  refuse("index {} is out of range for a dimension of size {}", index, size);
}

void Destination::add(const Tensor& operand) {
  operand.note_read();
  Device* const other = operand.device();
  if (batch_ == 0 || other == nullptr) {
    device_ = other;
  } else if (device_ != nullptr && device_ != other) {
    if (!device_->is_host() || !other->is_host()) throw std::logic_error("operands are on different devices");
    if (device_ == serial_host()) device_ = other;
  }
  if (batch_ > 1 && operand.batch() > 1 && operand.batch() != batch_) throw std::logic_error("batches differ");
  batch_ = std::max(batch_, operand.batch());
}

void describe_walk(const Dims& shape, int64_t batch, std::span<const Tensor* const> tensors, Extent& extent,
                   std::span<View* const> views) {
  const size_t count = tensors.size();
  for (size_t i = 0; i < count; ++i) {
    views[i]->data = tensors[i]->bytes();
    views[i]->dtype = tensors[i]->dtype();
    views[i]->strides[0] = 1;
  }
  extent.sizes[0] = 1;
  int next = 0;
  for (int d = -1; d < shape.size(); ++d) {
    const int64_t size = d < 0 ? batch : shape[d];
    if (size == 1) continue;
    extent.count *= size;
    bool joins = next > 0;
    for (size_t i = 0; i < count; ++i) {
      auto& strides = views[i]->strides;
      strides[next] = broadcast_stride(*tensors[i], d, shape.size());
      joins = joins && strides[next - 1] == strides[next] * size;
    }
    if (joins) {
      extent.sizes[next - 1] *= size;
      for (View* view : views) view->strides[next - 1] = view->strides[next];
    } else {
      extent.sizes[next++] = size;
    }
  }
  extent.ndim = std::max(next, 1);
}

}  // namespace shardsim::internal
