#pragma once

#include <array>

#include "core/tensor/device.hpp"
#include "core/tensor/element.hpp"

// A kernel's *body* is a struct with `count()` and `operator()(index, memory)`. No index reads what another writes, so
// bodies need no barrier and give the same bits on every run. They reach device memory only through `memory`, which
// has `read`, `write` and an atomic `lower`: plain accesses on a GPU, and checked ones in the tests.
namespace shardsim::internal::cuda {

struct Division {
  int64_t quotient;
  int64_t rest;
};

/// Of numbers that are not negative. A GPU divides 32-bit integers several times faster.
SHARDSIM_HOST_DEVICE inline Division divide(int64_t a, int64_t b) {
  const int64_t quotient = (a | b) <= UINT32_MAX ? static_cast<uint32_t>(a) / static_cast<uint32_t>(b) : a / b;
  return {quotient, a - quotient * b};
}

/// Where element `index` of `extent` lies in each view, in elements.
template <class... Views>
SHARDSIM_HOST_DEVICE std::array<int64_t, sizeof...(Views)> offsets_of(const Extent& extent, int64_t index,
                                                                      const Views&... views) {
  std::array<int64_t, sizeof...(Views)> offsets{};
  for (int d = extent.ndim - 1; d >= 0; --d) {
    const Division step = d == 0 ? Division{0, index} : divide(index, extent.sizes[d]);
    size_t view = 0;
    ((offsets[view++] += step.rest * views.strides[d]), ...);
    index = step.quotient;
  }
  return offsets;
}

template <class Stored, class Memory>
SHARDSIM_HOST_DEVICE Stored read_at(Memory& memory, const std::byte* data, int64_t offset) {
  return memory.read(reinterpret_cast<const Stored*>(data) + offset);
}

template <class Stored, class Memory>
SHARDSIM_HOST_DEVICE void write_at(Memory& memory, std::byte* data, int64_t offset, Stored value) {
  memory.write(reinterpret_cast<Stored*>(data) + offset, value);
}

/// The dtype is a run-time value, the same for all threads, so kernels are not compiled once for each.
template <class T, class Memory>
SHARDSIM_HOST_DEVICE T load(Memory& memory, const std::byte* data, DType dtype, int64_t offset) {
  if (dtype == DType::Bool) return convert<T>(read_at<uint8_t>(memory, data, offset) != 0);
#define SHARDSIM_LOAD(name, Stored, ...) \
  if (dtype == DType::name) return convert<T>(read_at<Stored>(memory, data, offset));
  SHARDSIM_DTYPES(SHARDSIM_LOAD)
#undef SHARDSIM_LOAD
  return T{};
}

template <class T, class Memory>
SHARDSIM_HOST_DEVICE void store(Memory& memory, std::byte* data, DType dtype, int64_t offset, T value) {
#define SHARDSIM_STORE(name, Stored, ...) \
  if (dtype == DType::name) return write_at(memory, data, offset, convert<Stored>(value));
  SHARDSIM_DTYPES(SHARDSIM_STORE)
#undef SHARDSIM_STORE
}

}  // namespace shardsim::internal::cuda
