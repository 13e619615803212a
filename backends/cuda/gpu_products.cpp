// GpuDevice's use of cuBLAS.
#include "backends/cuda/gpu_device.hpp"
#include "backends/cuda/status.hpp"
#include "core/tensor/element.hpp"

namespace shardsim::internal::cuda {

/// cuBLAS is column-major, so it reads a row-major matrix as its transpose.
struct GpuDevice::BlasOperand {
  const std::byte* data;
  cublasOperation_t operation;
  int64_t leading;
  int64_t batch_stride;
  std::shared_ptr<std::byte> packed;
};

GpuDevice::~GpuDevice() {
  if (blas_ == nullptr) return;
  release_or_warn([&] { stream_->use(); });
  release_or_warn([&] { check(cublasDestroy(blas_), "closing"); });
}

GpuDevice::BlasOperand GpuDevice::for_blas(const MatmulCall& call, const MatmulCall::Matrices& matrices, int64_t rows,
                                           int64_t columns) {
  // The stride of a dimension of size 1 may be anything, but cuBLAS checks it.
  const auto [data, batch_stride, row_stride, column_stride] = matrices;
  if (batch_stride >= 0) {
    if (const int64_t leading = rows == 1 ? columns : row_stride;
        (columns == 1 || column_stride == 1) && leading >= columns) {
      return {data, CUBLAS_OP_N, leading, batch_stride};
    }
    if (const int64_t leading = columns == 1 ? rows : column_stride;
        (rows == 1 || row_stride == 1) && leading >= rows) {
      return {data, CUBLAS_OP_T, leading, batch_stride};
    }
  }
  // Flipped, stepped or broadcast.
  const int64_t batch = batch_stride == 0 ? 1 : call.batch;
  const Extent extent{3, batch * rows * columns, {batch, rows, columns}};
  const std::shared_ptr<std::byte> packed = allocate(static_cast<size_t>(extent.count * size_of(call.dtype)));
  copy(extent, {packed.get(), call.dtype, {rows * columns, columns, 1}},
       {const_cast<std::byte*>(data), call.dtype, {batch_stride, row_stride, column_stride}});
  return {packed.get(), CUBLAS_OP_N, columns, batch == 1 ? 0 : rows * columns, packed};
}

void GpuDevice::multiply_floats(const MatmulCall& call) {
  const BlasOperand left = for_blas(call, call.left, call.rows, call.depth);
  const BlasOperand right = for_blas(call, call.right, call.depth, call.columns);
  const bool is_double = call.dtype == DType::Float64;
  const cudaDataType type = is_double ? CUDA_R_64F : CUDA_R_32F;
  // With the default math mode, these compute types keep full precision: TF32 is off.
  const cublasComputeType_t compute = is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;

  const std::lock_guard lock(blas_mutex_);
  cudaStream_t stream = stream_->use();
  if (blas_ == nullptr) {
    cublasHandle_t opened = nullptr;
    check(cublasCreate(&opened), "opening");
    blas_ = opened;
  }
  check(cublasSetStream(blas_, stream), "choosing a stream");
  visit_compute_type(call.dtype, [&]<class T>(T) {
    const T one = 1;
    const T zero = 0;
    // The transpose of left x right is the transpose of right, times that of left.
    check(cublasGemmStridedBatchedEx_64(blas_, right.operation, left.operation, call.columns, call.rows, call.depth,
                                        &one, right.data, type, right.leading, right.batch_stride, left.data, type,
                                        left.leading, left.batch_stride, &zero, call.output, type, call.columns,
                                        call.rows * call.columns, call.batch, compute, CUBLAS_GEMM_DEFAULT),
          "multiplying matrices");
  });
}

}  // namespace shardsim::internal::cuda
