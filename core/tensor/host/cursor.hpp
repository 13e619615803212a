#pragma once

#include <algorithm>
#include <cstring>

#include "core/tensor/device.hpp"

namespace shardsim::internal::host {

/// Walks the elements [begin, end) of an extent in runs, each of which lies within one row of its last dimension.
class Cursor {
 public:
  Cursor(const Extent& extent, int64_t begin, int64_t end)
      : extent_(extent), last_(extent.ndim - 1), left_(end - begin) {
    for (int d = last_; d >= 0; --d) {
      coordinates_[d] = begin == 0 ? 0 : begin % extent.sizes[d];
      if (begin != 0) begin /= extent.sizes[d];
    }
  }

  bool done() const { return left_ == 0; }
  int64_t length() const { return std::min(left_, extent_.sizes[last_] - coordinates_[last_]); }
  int64_t step(const View& view) const { return view.strides[last_]; }
  int64_t offset(const View& view) const {
    int64_t offset = 0;
    for (int d = 0; d <= last_; ++d) offset += coordinates_[d] * view.strides[d];
    return offset;
  }
  template <class T>
  T* start(const View& view) const {
    return reinterpret_cast<T*>(view.data) + offset(view);
  }

  void next() {
    left_ -= length();
    coordinates_[last_] = 0;
    for (int d = last_ - 1; d >= 0 && ++coordinates_[d] == extent_.sizes[d]; --d) coordinates_[d] = 0;
  }

 private:
  const Extent& extent_;
  int last_;
  int64_t left_;
  std::array<int64_t, most_kernel_dims> coordinates_{};
};

/// Copies elements of `Word`'s width, whatever their type.
template <class Word>
void copy_run(Word* target, int64_t target_step, const Word* source, int64_t source_step, int64_t count) {
  if (target_step == 1 && source_step == 1) {
    std::memmove(target, source, static_cast<size_t>(count) * sizeof(Word));
    return;
  }
  for (int64_t i = 0; i < count; ++i) std::memcpy(target + i * target_step, source + i * source_step, sizeof(Word));
}

}  // namespace shardsim::internal::host
