#pragma once

#include <span>

#include "core/tensor/device.hpp"
#include "core/tensor/tensor.hpp"

// Turns tensors into a device's calls.
namespace shardsim::internal {

/// Where the result of some operands lives, and its batch. It is abstract if any of them is.
class Destination {
 public:
  Destination() = default;
  Destination(std::initializer_list<const Tensor*> operands) {
    for (const Tensor* operand : operands) add(*operand);
  }

  void add(const Tensor& operand);
  Device* device() const { return device_; }
  int64_t batch() const { return batch_; }
  Tensor empty(const Dims& shape, DType dtype) const { return Tensor::empty(shape, dtype, device_, batch_); }

 private:
  Device* device_ = nullptr;
  int64_t batch_ = 0;
};

/// Whether a kernel must run to fill `output`.
inline bool needs_kernel(const Tensor& output) { return !output.is_abstract() && output.numel() > 0; }

/// Describes a walk over `batch` arrays of `shape`, to which each of `tensors` broadcasts, in the fewest dimensions.
void describe_walk(const Dims& shape, int64_t batch, std::span<const Tensor* const> tensors, Extent& extent,
                   std::span<View* const> views);

}  // namespace shardsim::internal
