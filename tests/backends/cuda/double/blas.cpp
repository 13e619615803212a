// cuBLAS's calls, written from its column-major definition.
#include <cublas_v2.h>

#include <cstring>

#include "tests/backends/cuda/double/platform.hpp"

using namespace cuda_double;

struct cublasContext {
  int gpu;
  cudaStream_t stream = nullptr;
};

namespace {

template <class Action>
cublasStatus_t call(const char* name, const Action& action) {
  return platform().call(name, CUBLAS_STATUS_EXECUTION_FAILED, action);
}

cublasContext& context_of(cublasHandle_t handle) {
  require(platform().handles.contains(handle), "a cuBLAS handle that does not exist");
  require(handle->gpu == Platform::current_gpu(), "a cuBLAS handle of a GPU that is not current");
  return *handle;
}

struct Matrices {
  const void* data;
  cublasOperation_t operation;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t stride;

  bool is_valid() const {
    return rows > 0 && columns > 0 && stride >= 0 && leading >= (operation == CUBLAS_OP_N ? rows : columns);
  }
  int64_t offset(int64_t batch, int64_t row, int64_t column) const {
    return batch * stride + (operation == CUBLAS_OP_N ? row + column * leading : column + row * leading);
  }
  template <class T>
  T* reach(int64_t batches, int gpu) const {
    const auto span = static_cast<size_t>(offset(batches - 1, rows - 1, columns - 1) + 1);
    return reinterpret_cast<T*>(platform().heap.reach(data, span * sizeof(T), gpu));
  }
};

/// Sums in T, as the GPU does, where the host's small products sum in double.
template <class T>
std::function<void()> product(const Matrices& a, const Matrices& b, const Matrices& c, int64_t batches, int gpu,
                              const void* alpha, const void* beta) {
  require(*static_cast<const T*>(beta) == 0, "a product that reads its unwritten output");
  return [=, scale = *static_cast<const T*>(alpha)] {
    const T* const left = a.reach<T>(batches, gpu);
    const T* const right = b.reach<T>(batches, gpu);
    T* const output = c.reach<T>(batches, gpu);
    for (int64_t batch = 0; batch < batches; ++batch) {
      for (int64_t i = 0; i < c.rows; ++i) {
        for (int64_t j = 0; j < c.columns; ++j) {
          T total = 0;
          for (int64_t k = 0; k < a.columns; ++k) total += left[a.offset(batch, i, k)] * right[b.offset(batch, k, j)];
          output[c.offset(batch, i, j)] = scale * total;
        }
      }
    }
  };
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return cudaGetErrorString(cudaErrorUnknown); }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return call(__func__, [&] {
    const auto context = std::make_shared<cublasContext>(cublasContext{Platform::current_gpu()});
    *handle = context.get();
    platform().handles[*handle] = context;
  });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return call(__func__, [&] { require(platform().handles.erase(handle) == 1, "a cuBLAS handle that does not exist"); });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return call(__func__, [&] { context_of(handle).stream = &platform().stream(stream); });
}

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t a_operation,
                                             cublasOperation_t b_operation, int64_t m, int64_t n, int64_t k,
                                             const void* alpha, const void* a_data, cudaDataType a_type, int64_t lda,
                                             long long a_stride, const void* b_data, cudaDataType b_type, int64_t ldb,
                                             long long b_stride, const void* beta, void* c_data, cudaDataType c_type,
                                             int64_t ldc, long long c_stride, int64_t batches,
                                             cublasComputeType_t compute, cublasGemmAlgo_t /*algorithm*/) {
  return call(__func__, [&] {
    const cublasContext& context = context_of(handle);
    const Matrices a{a_data, a_operation, m, k, lda, a_stride};
    const Matrices b{b_data, b_operation, k, n, ldb, b_stride};
    const Matrices c{c_data, CUBLAS_OP_N, m, n, ldc, c_stride};
    require(a.is_valid() && b.is_valid() && c.is_valid() && batches > 0, "a bad size or leading dimension");
    require(batches == 1 || c_stride >= ldc * n, "outputs that overlap");
    const bool is_double = c_type == CUDA_R_64F;
    require(a_type == c_type && b_type == c_type && (is_double || c_type == CUDA_R_32F), "mixed or narrow types");
    require(compute == (is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F), "a product at reduced precision");
    platform().enqueue(context.stream,
                       (is_double ? product<double> : product<float>)(a, b, c, batches, context.gpu, alpha, beta));
  });
}
