#pragma once

#include "core/tensor/host_device.hpp"

namespace shardsim::internal::rules {

/// The serial host under another identity. An op's results live where its operands do, so a subclass sees every
/// kernel that an op launches, however deep inside it. It must outlive its tensors.
class HostRelay : public Device {
 public:
  bool is_host() const override { return true; }
  std::shared_ptr<std::byte> allocate(size_t bytes) override { return host_->allocate(bytes); }
  void upload(std::byte* target, const std::byte* source, size_t bytes) override {
    host_->upload(target, source, bytes);
  }
  void download(std::byte* target, const std::byte* source, size_t bytes) override {
    host_->download(target, source, bytes);
  }

  void map(const MapCall& call) override { host_->map(call); }
  void reduce(const LineCall& call, Reducer reducer) override { host_->reduce(call, reducer); }
  void scan(const LineCall& call) override { host_->scan(call); }
  void argsort(const LineCall& call, bool descending) override { host_->argsort(call, descending); }
  void matmul(const MatmulCall& call) override { host_->matmul(call); }
  void gather(const IndexCall& call) override { host_->gather(call); }
  void scatter_add(const IndexCall& call) override { host_->scatter_add(call); }
  bool softmax(const LineCall& call) override { return host_->softmax(call); }

 private:
  Device* host_ = serial_host();
};

}  // namespace shardsim::internal::rules
