#pragma once

#include <cublas_v2.h>

#include <mutex>

#include "backends/cuda/stream.hpp"
#include "core/tensor/device.hpp"

namespace shardsim::internal::cuda {

/// One GPU. Every call only queues work, but `download`, and the check of indices in `gather` and `scatter_add`.
class GpuDevice final : public Device {
 public:
  explicit GpuDevice(int gpu) : stream_(std::make_shared<Stream>(gpu)) {}
  GpuDevice(const GpuDevice&) = delete;
  GpuDevice& operator=(const GpuDevice&) = delete;
  ~GpuDevice() override;

  Stream& stream() const { return *stream_; }

  bool is_host() const override { return false; }
  std::shared_ptr<std::byte> allocate(size_t bytes) override { return stream_->allocate(bytes); }
  /// CUDA has read pageable host memory by the time that it returns.
  void upload(std::byte* target, const std::byte* host_source, size_t bytes) override {
    stream_->copy(target, host_source, bytes, cudaMemcpyHostToDevice);
  }
  void download(std::byte* host_target, const std::byte* source, size_t bytes) override {
    stream_->download(host_target, source, bytes);
  }

  void map(const MapCall& call) override;
  void reduce(const LineCall& call, Reducer reducer) override;
  void scan(const LineCall& call) override;
  void argsort(const LineCall& call, bool descending) override;
  void matmul(const MatmulCall& call) override;
  void gather(const IndexCall& call) override;
  void scatter_add(const IndexCall& call) override;

 private:
  struct BlasOperand;

  void copy(Extent extent, View target, View source);
  void check_indices(const IndexCall& call);
  BlasOperand for_blas(const MatmulCall& call, const MatmulCall::Matrices& matrices, int64_t rows, int64_t columns);
  void multiply_floats(const MatmulCall& call);

  std::shared_ptr<Stream> stream_;
  /// Made by the first float product: it takes tens of milliseconds.
  cublasHandle_t blas_ = nullptr;
  std::mutex blas_mutex_;
};

}  // namespace shardsim::internal::cuda
