#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <memory>

namespace shardsim::internal::cuda {

/// The one queue of a GPU's work. Memory is allocated and freed in its order, so a buffer may be dropped while
/// kernels that use it are still queued. Safe to use from several threads.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  explicit Stream(int gpu);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  /// Makes the GPU current on this thread, and gives the handle to queue work on.
  cudaStream_t use() const;

  /// Within one process NCCL may write straight into a peer's buffer, which a pool does not allow by default.
  void open_memory_to(int peer_gpu) const;
  /// The memory keeps the stream alive.
  std::shared_ptr<std::byte> allocate(size_t bytes);
  void copy(void* target, const void* source, size_t bytes, cudaMemcpyKind direction) const;
  /// Returns once the bytes are there.
  void download(void* host_target, const void* source, size_t bytes) const;
  bool is_idle() const;

 private:
  void free(std::byte* memory) noexcept;

  int gpu_;
  cudaMemPool_t pool_ = nullptr;
  cudaStream_t handle_ = nullptr;
  /// A deleter cannot throw, so the next `use` does.
  std::atomic<cudaError_t> failed_free_ = cudaSuccess;
};

}  // namespace shardsim::internal::cuda
