#include "sim/runtime/simulator.hpp"

#include "core/tensor/host_device.hpp"
#include "sim/runtime/threads.hpp"

namespace shardsim::internal {

std::unique_ptr<Backend> make_simulator() {
  static const std::unique_ptr<Device> device = make_host_device(parallel_for);
  return std::make_unique<HostBackend>(device.get());
}

}  // namespace shardsim::internal
