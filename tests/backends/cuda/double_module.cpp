// What libshardsim_cuda_double.so exports. Its name keeps a report from passing for a run on a GPU.
#include "backends/cuda/cuda_backend.hpp"

using namespace shardsim::internal;

extern "C" Backend* shardsim_open_backend(Device* host, const BackendOptions& options) {
  return cuda::open_backend("cuda-double", host, options).release();
}

extern "C" bool shardsim_describe_backend(std::string& description) {
  const bool is_available = cuda::describe_backend(description);
  description = "a test double, and no GPU: " + description;
  return is_available;
}
