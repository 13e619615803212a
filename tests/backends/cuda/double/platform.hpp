#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

// A strict stand-in for CUDA, cuBLAS and NCCL that runs on the host. It is evidence about the backend's own code, and
// none about a GPU. Work runs as late as the real libraries may run it: only when the host waits for it.

struct CUstream_st {
  int gpu;
  /// Each gives whether it has finished; one that waits for a peer is asked again.
  std::deque<std::function<bool()>> queue;
};

namespace cuda_double {

/// Something that the real libraries forbid, or leave undefined.
class Violation : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw Violation(otherwise);
}

/// A device pointer is an address that no process can map, so the host faults if it reads through one. Addresses are
/// never used twice, and leave gaps.
class Heap {
 public:
  void* allocate(size_t bytes, int gpu);
  void free(void* address, int gpu);
  /// The host memory behind a range, which must lie in one live allocation of `gpu`.
  std::byte* reach(const void* address, size_t bytes, int gpu);
  static bool is_device_address(const void* address);
  size_t live_count() const { return allocations_.size(); }

 private:
  struct Allocation {
    int gpu;
    std::vector<std::byte> bytes;
  };

  static constexpr uintptr_t first_address = uintptr_t{0x40D0} << 48U;

  std::map<uintptr_t, Allocation> allocations_;
  uintptr_t next_address_ = first_address;
};

/// What unwritten memory holds: NaN as a float, and -1 as an index.
inline constexpr std::byte poison{0xFF};

class Platform {
 public:
  /// From SHARDSIM_DOUBLE_GPUS, or 1.
  static int gpu_count();
  static int& current_gpu();

  /// Refuses a stream that does not exist, or that is not of the current GPU.
  CUstream_st& stream(cudaStream_t handle);
  void enqueue(cudaStream_t handle, std::function<void()> work);
  /// Runs all streams as far as they can go.
  void drain();

  /// Runs one call of a library. It gives `failure` where a test has asked for that, at a violation, and, as CUDA
  /// does, at every call after one. A call that `waits` runs the queued work first, and so leaves none when it fails.
  template <class Status, class Action>
  Status call(const char* name, Status failure, const Action& action, bool waits = false) {
    const std::lock_guard lock(mutex_);
    if (records_calls) calls.emplace_back(name);
    if (!violation.empty()) return failure;
    try {
      if (waits) drain();
      if (calls_until_failure-- == 0) return failure;
      if constexpr (std::is_void_v<decltype(action())>) {
        action();
        return Status{};
      } else {
        return action();
      }
    } catch (const Violation& error) {
      violation = std::string("the double saw, in ") + name + ", " + error.what();
      return failure;
    }
  }

  /// Allocations, streams, handles and communicators that have not been given back.
  size_t live_count() const { return heap.live_count() + streams.size() + handles.size(); }
  /// Forgets everything, for the next test.
  void reset();

  Heap heap;
  std::map<cudaStream_t, std::unique_ptr<CUstream_st>> streams;
  /// Events, and those of cuBLAS and NCCL.
  std::map<const void*, std::shared_ptr<void>> handles;
  /// The first one.
  std::string violation;

  /// How many calls succeed before one fails. Negative for all.
  int64_t calls_until_failure = -1;
  bool records_calls = false;
  std::vector<std::string> calls;
  /// GPUs whose streams make no progress while NCCL work is in them.
  std::set<int> stalled_gpus;
  /// What NCCL reports of a peer that has gone.
  bool has_remote_error = false;
  /// In place of the header's.
  std::optional<int> nccl_version;

 private:
  std::mutex mutex_;
};

Platform& platform();

}  // namespace cuda_double
