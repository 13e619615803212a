#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <cstdio>
#include <string_view>

#include "core/base/errors.hpp"

namespace shardsim::internal::cuda {

/// `doing` completes "failed while".
inline void check(cudaError_t status, std::string_view doing) {
  if (status != cudaSuccess)
    throw BackendError(fmt::format("CUDA failed while {}: {}", doing, cudaGetErrorString(status)));
}

inline void check(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw BackendError(fmt::format("cuBLAS failed while {}: {}", doing, cublasGetStatusString(status)));
}

/// For destructors: a failure to give something back changes no result, so it is only reported.
template <class Release>
void release_or_warn(const Release& release) noexcept {
  try {
    release();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "shardsim: warning: %s\n", error.what());
  }
}

}  // namespace shardsim::internal::cuda
