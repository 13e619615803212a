// What libshardsim_cuda.so exports.
#include "backends/cuda/cuda_backend.hpp"

using namespace shardsim::internal;

extern "C" Backend* shardsim_open_backend(Device* host, const BackendOptions& options) {
  return cuda::open_backend("cuda", host, options).release();
}

extern "C" bool shardsim_describe_backend(std::string& description) { return cuda::describe_backend(description); }
