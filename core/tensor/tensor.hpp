#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "core/base/dims.hpp"
#include "core/base/dtype.hpp"
#include "core/base/scalar.hpp"

namespace shardsim::internal {

class Device;

/// A strided view of memory on one device. Ops treat tensors as immutable and may return views of their operands;
/// only the code that has just made a tensor writes to it.
///
/// A tensor holds `batch()` arrays of one shape: the shards of that many ranks. The batch is no part of `shape()`,
/// and every function maps over it, with a batch of 1 broadcast. So an op is written for one rank, and runs for all
/// in one kernel launch.
///
/// A tensor with no device is *abstract*: it has a shape and a dtype but no data. A function of abstract operands
/// checks them and gives an abstract result, so an op's forward function is its shape inference too.
class Tensor {
 public:
  /// An undefined tensor: an absent operand, or a gradient that is not wanted.
  Tensor() = default;

  /// Contiguous and uninitialised; abstract if `device` is null. Refuses what `check_shape` refuses.
  static Tensor empty(const Dims& shape, DType dtype, Device* device, int64_t batch = 1);
  static Tensor abstract(const Dims& shape, DType dtype) { return empty(shape, dtype, nullptr); }
  /// An abstract tensor that, with its views, learns whether a function would read its elements.
  static Tensor watched(const Dims& shape, const Dims& strides, DType dtype);
  /// On the serial host device, from row-major values.
  static Tensor of(const Dims& shape, DType dtype, std::span<const Scalar> values);

  bool defined() const { return batch_ > 0; }
  bool is_abstract() const { return device_ == nullptr; }
  Device* device() const { return device_; }
  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  /// In elements. Zero where broadcast, negative where flipped.
  const Dims& strides() const { return strides_; }
  int ndim() const { return shape_.size(); }
  /// Elements in one array of the batch.
  int64_t numel() const { return product(shape_); }
  int64_t batch() const { return batch_; }
  int64_t batch_stride() const { return batch_stride_; }
  /// Row-major with no gaps, the batch included.
  bool is_contiguous() const;

  /// These two mean something only for a watched tensor.
  void note_read() const {
    if (is_abstract() && storage_) *storage_ = std::byte{1};
  }
  bool was_read() const { return *storage_ != std::byte{0}; }
  bool is_view_of(const Tensor& other) const { return storage_ && storage_ == other.storage_; }

  /// The first element, in the device's memory.
  std::byte* bytes() const { return data_; }
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }

  /// Element `index`, in row-major order, of the first array of a host tensor. For messages and tests: it is slow.
  Scalar at(int64_t index) const;
  void set(int64_t index, Scalar value) const;

  /// Another view of each array, starting `offset` elements on.
  Tensor strided(const Dims& shape, const Dims& strides, int64_t offset = 0) const;
  /// Arrays `first`, `first + step`, ... of the batch.
  Tensor rows(int64_t first, int64_t count = 1, int64_t step = 1) const;
  /// The batch as a visible first dimension, and back.
  Tensor batch_as_dim() const;
  Tensor dim_as_batch() const;

 private:
  std::shared_ptr<std::byte> storage_;
  std::byte* data_ = nullptr;
  Device* device_ = nullptr;
  int64_t batch_ = 0;
  int64_t batch_stride_ = 0;
  DType dtype_ = DType::Float32;
  Dims shape_;
  Dims strides_;
};

using Tensors = std::vector<Tensor>;

}  // namespace shardsim::internal
