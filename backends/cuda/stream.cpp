#include "backends/cuda/stream.hpp"

#include "backends/cuda/status.hpp"

namespace shardsim::internal::cuda {

Stream::Stream(int gpu) : gpu_(gpu) {
  check(cudaSetDevice(gpu), fmt::format("opening GPU {}", gpu));
  // By default the pool gives its memory back to the driver at every wait.
  uint64_t kept_bytes = UINT64_MAX;
  check(cudaDeviceGetDefaultMemPool(&pool_, gpu), "finding the memory pool");
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept_bytes), "setting up the memory pool");
  check(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), "creating a stream");
}

Stream::~Stream() {
  release_or_warn([&] { check(cudaStreamSynchronize(use()), "finishing the GPU's work"); });
  release_or_warn([&] { check(cudaStreamDestroy(handle_), "destroying a stream"); });
}

cudaStream_t Stream::use() const {
  check(cudaSetDevice(gpu_), "choosing a GPU");
  check(failed_free_, "freeing memory");
  return handle_;
}

void Stream::open_memory_to(int peer_gpu) const {
  int is_reachable = 0;
  check(cudaDeviceCanAccessPeer(&is_reachable, peer_gpu, gpu_), "asking which GPUs are linked");
  if (is_reachable == 0) return;
  cudaMemAccessDesc access{};
  access.location.type = cudaMemLocationTypeDevice;
  access.location.id = peer_gpu;
  access.flags = cudaMemAccessFlagsProtReadWrite;
  check(cudaMemPoolSetAccess(pool_, &access, 1), "opening the memory pool to a peer");
}

std::shared_ptr<std::byte> Stream::allocate(size_t bytes) {
  void* memory = nullptr;
  if (const cudaError_t status = cudaMallocAsync(&memory, bytes, use()); status != cudaSuccess) {
    check(status, fmt::format("allocating {} bytes on GPU {}", bytes, gpu_));
  }
  return {static_cast<std::byte*>(memory), [stream = shared_from_this()](std::byte* held) { stream->free(held); }};
}

void Stream::free(std::byte* memory) noexcept {
  for (const cudaError_t status : {cudaSetDevice(gpu_), cudaFreeAsync(memory, handle_)}) {
    if (status != cudaSuccess) failed_free_ = status;
  }
}

void Stream::copy(void* target, const void* source, size_t bytes, cudaMemcpyKind direction) const {
  if (bytes > 0) check(cudaMemcpyAsync(target, source, bytes, direction, use()), "copying memory");
}

void Stream::download(void* host_target, const void* source, size_t bytes) const {
  // Nothing may throw between the copy and the wait, or the copy would be left to write to memory that is gone.
  cudaStream_t handle = use();
  if (bytes > 0) check(cudaMemcpyAsync(host_target, source, bytes, cudaMemcpyDeviceToHost, handle), "copying memory");
  // This cannot hang on a peer: Communicators leaves no unfinished NCCL work in a stream.
  check(cudaStreamSynchronize(handle), "waiting for a result");
}

bool Stream::is_idle() const {
  const cudaError_t status = cudaStreamQuery(use());
  if (status != cudaErrorNotReady) check(status, "waiting for the GPU");
  return status == cudaSuccess;
}

}  // namespace shardsim::internal::cuda
