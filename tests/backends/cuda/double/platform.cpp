#include "tests/backends/cuda/double/platform.hpp"

#include <bit>
#include <cstdlib>

namespace cuda_double {

void* Heap::allocate(size_t bytes, int gpu) {
  constexpr uintptr_t alignment = 256;
  constexpr uintptr_t gap = uintptr_t{1} << 24U;
  const uintptr_t address = next_address_;
  next_address_ += (bytes + gap) / alignment * alignment;
  allocations_[address] = {gpu, std::vector(bytes, poison)};
  return std::bit_cast<void*>(address);
}

void Heap::free(void* address, int gpu) {
  const auto found = allocations_.find(std::bit_cast<uintptr_t>(address));
  require(found != allocations_.end(), "a free of what is not allocated");
  require(found->second.gpu == gpu, "a free on another GPU");
  allocations_.erase(found);
}

std::byte* Heap::reach(const void* address, size_t bytes, int gpu) {
  const auto start = std::bit_cast<uintptr_t>(address);
  auto found = allocations_.upper_bound(start);
  require(found != allocations_.begin(), "an access outside live allocations");
  auto& [base, allocation] = *--found;
  require(start - base + bytes <= allocation.bytes.size(), "an access outside live allocations");
  require(allocation.gpu == gpu, "an access to another GPU's memory");
  return allocation.bytes.data() + (start - base);
}

bool Heap::is_device_address(const void* address) { return std::bit_cast<uintptr_t>(address) >= first_address; }

int Platform::gpu_count() {
  const char* const count = std::getenv("SHARDSIM_DOUBLE_GPUS");
  return count != nullptr ? std::stoi(count) : 1;
}

int& Platform::current_gpu() {
  thread_local int gpu = 0;
  return gpu;
}

CUstream_st& Platform::stream(cudaStream_t handle) {
  require(streams.contains(handle), "a stream that does not exist");
  require(handle->gpu == current_gpu(), "a stream of a GPU that is not current");
  return *handle;
}

void Platform::enqueue(cudaStream_t handle, std::function<void()> work) {
  stream(handle).queue.emplace_back([work = std::move(work)] {
    work();
    return true;
  });
}

void Platform::drain() {
  // NCCL work posts to its peers in one round, and finds their answers in the next.
  for (int quiet_rounds = 0; quiet_rounds < 2; ++quiet_rounds) {
    for (const auto& entry : streams) {
      for (auto& queue = entry.second->queue; !queue.empty() && queue.front()(); queue.pop_front()) quiet_rounds = -1;
    }
  }
}

void Platform::reset() {
  streams.clear();
  handles.clear();
  heap = {};
  violation.clear();
  calls_until_failure = -1;
  records_calls = false;
  calls.clear();
  stalled_gpus.clear();
  has_remote_error = false;
  nccl_version.reset();
  current_gpu() = 0;
}

// Never destroyed, so that a backend in a static variable can still close.
Platform& platform() {
  static auto* const instance = new Platform;
  return *instance;
}

}  // namespace cuda_double
