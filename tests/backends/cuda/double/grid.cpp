// Takes the place of launch.cu: every thread of the same grid runs the same body, one after another.
#include <bit>
#include <cstring>
#include <unordered_map>

#include "backends/cuda/kernels/launch.hpp"
#include "tests/backends/cuda/double/platform.hpp"

namespace shardsim::internal::cuda {
namespace {

using cuda_double::platform;
using cuda_double::require;

class CheckedMemory {
 public:
  explicit CheckedMemory(int gpu) : gpu_(gpu) {}

  void next_thread() { ++thread_; }

  template <class T>
  T read(const T* address) {
    T value;
    std::memcpy(&value, reach(address, sizeof(T), false), sizeof(T));
    return value;
  }
  template <class T>
  void write(T* address, T value) {
    std::memcpy(reach(address, sizeof(T), true), &value, sizeof(T));
  }
  void lower(uint64_t* address, uint64_t value) {
    const uint64_t lowest = std::min(value, read(address));
    std::memcpy(reach(address, sizeof(lowest), false), &lowest, sizeof(lowest));
  }

 private:
  struct Use {
    int64_t thread;
    bool is_shared = false;
    bool is_written = false;
  };

  /// Races are looked for among the first addresses that a launch touches, which bounds the cost of a large one.
  static constexpr size_t most_watched = 1U << 14U;

  std::byte* reach(const void* address, size_t bytes, bool writes) {
    require(std::bit_cast<uintptr_t>(address) % bytes == 0, "a misaligned access");
    const auto found =
        uses_.size() < most_watched ? uses_.try_emplace(address, Use{thread_}).first : uses_.find(address);
    if (found != uses_.end()) {
      Use& use = found->second;
      use.is_shared = use.is_shared || use.thread != thread_;
      use.is_written = use.is_written || writes;
      require(!use.is_shared || !use.is_written, "a race between two threads");
    }
    return platform().heap.reach(address, bytes, gpu_);
  }

  int gpu_;
  int64_t thread_ = 0;
  std::unordered_map<const void*, Use> uses_;
};

template <class Kind>
void run_grid(const Kind& body, int gpu) {
  const int64_t count = body.count();
  const unsigned blocks = blocks_for(count);
  require(blocks > 0, "an empty grid");
  CheckedMemory memory(gpu);
  // Backwards, so that nothing can lean on threads running in order.
  for (unsigned block = blocks; block-- > 0;) {
    for (unsigned thread = block_threads; thread-- > 0; memory.next_thread()) {
      run_thread(body, count, blocks, block, thread, memory);
    }
  }
}

}  // namespace

cudaError_t launch(const Body& body, cudaStream_t stream) {
  static_assert(sizeof(Body) <= 4096, "a kernel's parameters must fit in 4 KiB");
  return platform().call("cudaLaunchKernel", cudaErrorUnknown, [&] {
    platform().enqueue(stream, [body, gpu = platform().stream(stream).gpu] {
      std::visit([gpu](const auto& kind) { run_grid(kind, gpu); }, body);
    });
  });
}

}  // namespace shardsim::internal::cuda
