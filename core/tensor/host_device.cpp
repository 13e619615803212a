#include "core/tensor/host_device.hpp"

#include <cstring>

#include "core/tensor/host/kernels.hpp"
#include "core/tensor/host/memory.hpp"

namespace shardsim::internal {
namespace {

class HostDevice final : public Device {
 public:
  explicit HostDevice(ParallelFor parallel_for) : tasks_(std::move(parallel_for)) {}

  bool is_host() const override { return true; }
  std::shared_ptr<std::byte> allocate(size_t bytes) override { return host::allocate(bytes); }
  void upload(std::byte* target, const std::byte* source, size_t bytes) override { download(target, source, bytes); }
  void download(std::byte* target, const std::byte* source, size_t bytes) override {
    if (bytes > 0) std::memcpy(target, source, bytes);
  }

  void map(const MapCall& call) override { host::map(call, tasks_); }
  void reduce(const LineCall& call, Reducer reducer) override { host::reduce(call, reducer, tasks_); }
  void scan(const LineCall& call) override { host::scan(call, tasks_); }
  void argsort(const LineCall& call, bool descending) override { host::argsort(call, descending, tasks_); }
  void matmul(const MatmulCall& call) override { host::matmul(call, tasks_); }
  void gather(const IndexCall& call) override { host::gather(call, tasks_); }
  void scatter_add(const IndexCall& call) override { host::scatter_add(call); }
  bool softmax(const LineCall& call) override { return host::softmax(call, tasks_); }
  bool is_known_identical(const MapCall& call) override { return host::is_identical(call, tasks_); }

 private:
  host::Tasks tasks_;
};

}  // namespace

std::unique_ptr<Device> make_host_device(ParallelFor parallel_for) {
  return std::make_unique<HostDevice>(std::move(parallel_for));
}

Device* serial_host() {
  static HostDevice device(nullptr);
  return &device;
}

}  // namespace shardsim::internal
