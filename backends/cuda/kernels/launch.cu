#include "backends/cuda/kernels/launch.hpp"

namespace shardsim::internal::cuda {
namespace {

struct GlobalMemory {
  template <class T>
  __device__ T read(const T* address) const {
    return *address;
  }
  template <class T>
  __device__ void write(T* address, T value) const {
    *address = value;
  }
  __device__ void lower(uint64_t* address, uint64_t value) const {
    atomicMin(reinterpret_cast<unsigned long long*>(address), value);
  }
};

// Without __grid_constant__, each thread would copy a body whose arrays it indexes at run time.
template <class Kind>
__global__ void __launch_bounds__(block_threads) run_grid(const __grid_constant__ Kind body, int64_t count) {
  GlobalMemory memory;
  run_thread(body, count, gridDim.x, blockIdx.x, threadIdx.x, memory);
}

struct Launcher {
  cudaStream_t stream;

  template <class Kind>
  cudaError_t operator()(Kind body) const {
    int64_t count = body.count();
    void* arguments[] = {&body, &count};
    return cudaLaunchKernel(run_grid<Kind>, blocks_for(count), block_threads, arguments, 0, stream);
  }
};

}  // namespace

cudaError_t launch(const Body& body, cudaStream_t stream) { return std::visit(Launcher{stream}, body); }

}  // namespace shardsim::internal::cuda
