// The CUDA runtime's calls.
#include <algorithm>
#include <cstring>
#include <thread>

#include "tests/backends/cuda/double/platform.hpp"

using namespace cuda_double;

struct CUevent_st {
  /// Whether the stream has got to the latest record.
  std::shared_ptr<bool> is_reached = std::make_shared<bool>(true);
};

namespace {

constexpr size_t gpu_bytes = size_t{1} << 32U;

template <class Action>
cudaError_t call(const char* name, const Action& action) {
  return platform().call(name, cudaErrorUnknown, action);
}

bool is_gpu(int gpu) { return gpu >= 0 && gpu < Platform::gpu_count(); }

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  if (!platform().violation.empty()) return platform().violation.c_str();
  if (error == cudaErrorNoDevice) return "no CUDA-capable device is detected";
  return error == cudaErrorMemoryAllocation ? "out of memory" : "an injected error";
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call(__func__, [&] {
    if (Platform::gpu_count() == 0) return cudaErrorNoDevice;
    *count = Platform::gpu_count();
    return cudaSuccess;
  });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return call(__func__, [&] { *version = CUDART_VERSION; });
}

cudaError_t cudaDriverGetVersion(int* version) {
  return call(__func__, [&] { *version = CUDART_VERSION; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  return call(__func__, [&] {
    require(is_gpu(gpu), "a GPU that does not exist");
    *properties = {.name = "host stand-in", .totalGlobalMem = gpu_bytes};
  });
}

cudaError_t cudaSetDevice(int gpu) {
  return call(__func__, [&] {
    require(is_gpu(gpu), "a GPU that does not exist");
    Platform::current_gpu() = gpu;
  });
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int gpu) {
  return call(__func__, [&] {
    require(is_gpu(gpu), "a GPU that does not exist");
    *pool = reinterpret_cast<cudaMemPool_t>(&platform().heap);
  });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr /*attribute*/, void* value) {
  return call(__func__, [&] { require(pool != nullptr && value != nullptr, "a null pool or value"); });
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int gpu, int peer) {
  return call(__func__, [&] {
    require(is_gpu(gpu) && is_gpu(peer) && gpu != peer, "GPUs that are not peers");
    *can_access = 1;
  });
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc* access, size_t count) {
  return call(__func__, [&] {
    require(pool != nullptr && count == 1 && access->location.type == cudaMemLocationTypeDevice &&
                is_gpu(access->location.id),
            "access for what is not a GPU");
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return call(__func__, [&] {
    auto made = std::make_unique<CUstream_st>(CUstream_st{Platform::current_gpu()});
    *stream = made.get();
    platform().streams[*stream] = std::move(made);
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call(__func__, [&] {
    require(platform().streams.contains(stream), "a stream that does not exist");
    platform().drain();
    platform().streams.erase(stream);
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return call(__func__, [&] {
    platform().drain();
    if (platform().stream(stream).queue.empty()) return cudaSuccess;
    // The peer that it waits for may be a process that needs this core.
    std::this_thread::yield();
    return cudaErrorNotReady;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto finished = [&] {
    require(platform().stream(stream).queue.empty(), "a wait for NCCL work with no time-out");
  };
  return platform().call(__func__, cudaErrorUnknown, finished, /*waits=*/true);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call(__func__, [&] {
    const auto made = std::make_shared<CUevent_st>();
    *event = made.get();
    platform().handles[*event] = made;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call(__func__, [&] {
    require(platform().handles.contains(event), "an event that does not exist");
    event->is_reached = std::make_shared<bool>(false);
    platform().enqueue(stream, [is_reached = event->is_reached] { *is_reached = true; });
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call(__func__, [&] {
    require(platform().handles.contains(event), "an event that does not exist");
    platform().stream(stream).queue.emplace_back([is_reached = event->is_reached] { return *is_reached; });
  });
}

cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t stream) {
  return call(__func__, [&] {
    if (bytes > gpu_bytes) return cudaErrorMemoryAllocation;
    *address = platform().heap.allocate(bytes, platform().stream(stream).gpu);
    return cudaSuccess;
  });
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return call(__func__, [&] {
    require(platform().streams.contains(stream), "a stream that does not exist");
    stream->queue.emplace_back([address, gpu = stream->gpu] {
      platform().heap.free(address, gpu);
      return true;
    });
  });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return call(__func__, [&] {
    require(Heap::is_device_address(target) == (kind != cudaMemcpyDeviceToHost) &&
                Heap::is_device_address(source) == (kind != cudaMemcpyHostToDevice),
            "a copy whose pointers do not match its direction");
    const auto reach = [bytes, gpu = platform().stream(stream).gpu](const void* address) {
      return platform().heap.reach(address, bytes, gpu);
    };
    if (kind == cudaMemcpyHostToDevice) {
      const auto* const first = static_cast<const std::byte*>(source);
      platform().enqueue(stream, [=, staged = std::vector(first, first + bytes)] {
        std::memcpy(reach(target), staged.data(), bytes);
      });
    } else if (kind == cudaMemcpyDeviceToHost) {
      std::fill_n(static_cast<std::byte*>(target), bytes, poison);
      platform().enqueue(stream, [=] { std::memcpy(target, reach(source), bytes); });
    } else {
      platform().enqueue(stream, [=] {
        std::byte* const to = reach(target);
        const std::byte* const from = reach(source);
        require(std::less_equal{}(to + bytes, from) || std::less_equal{}(from + bytes, to), "an overlapping copy");
        std::memcpy(to, from, bytes);
      });
    }
  });
}
