#pragma once

#include "backends/cuda/kernels/access.hpp"
#include "core/tensor/functors/functor.hpp"

namespace shardsim::internal::cuda {

/// Lowers `*first_bad` to the number of each element whose index is outside [0, size). The other bodies trust it.
struct FindBadIndex {
  Extent extent;
  View indices;
  int64_t size;
  uint64_t* first_bad;

  int64_t count() const { return extent.count; }

  template <class Memory>
  SHARDSIM_HOST_DEVICE void operator()(int64_t index, Memory& memory) const {
    const auto value = read_at<int64_t>(memory, indices.data, offsets_of(extent, index, indices)[0]);
    if (value < 0 || value >= size) memory.lower(first_bad, static_cast<uint64_t>(index));
  }
};

template <class Word>
struct Gather {
  IndexCall call;

  int64_t count() const { return call.extent.count; }

  template <class Memory>
  SHARDSIM_HOST_DEVICE void operator()(int64_t index, Memory& memory) const {
    const auto offsets = offsets_of(call.extent, index, call.values, call.index, call.table);
    const int64_t entry = offsets[2] + read_at<int64_t>(memory, call.index.data, offsets[1]) * call.table_stride;
    write_at(memory, call.values.data, offsets[0], read_at<Word>(memory, call.table.data, entry));
  }
};

/// Values can meet in one entry only along the dimensions in which the table does not move. One thread takes all of
/// those, `along`, in the host's order, so the sums need no atomics and have the host's bits.
template <class T>
struct ScatterAdd {
  IndexCall call;
  Extent across;
  Extent along;

  int64_t count() const { return across.count; }

  template <class Memory>
  SHARDSIM_HOST_DEVICE void operator()(int64_t index, Memory& memory) const {
    const auto starts = offsets_of(across, index, call.values, call.index, call.table);
    for (int64_t k = 0; k < along.count; ++k) {
      const auto steps = offsets_of(along, k, call.values, call.index);
      const T value = read_at<T>(memory, call.values.data, starts[0] + steps[0]);
      const auto row = read_at<int64_t>(memory, call.index.data, starts[1] + steps[1]);
      const int64_t entry = starts[2] + row * call.table_stride;
      write_at(memory, call.table.data, entry, functors::plus(read_at<T>(memory, call.table.data, entry), value));
    }
  }
};

}  // namespace shardsim::internal::cuda
