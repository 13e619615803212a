#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "core/tensor/device.hpp"

namespace shardsim::internal {

/// Calls `task(i)` for every i in [0, count), in any order and on any threads.
using ParallelFor = std::function<void(int64_t count, const std::function<void(int64_t)>& task)>;

/// Kernels on this machine's memory. Work is cut into tasks by size alone, so no result depends on the threads.
/// All host devices share one address space, and their tensors mix freely.
std::unique_ptr<Device> make_host_device(ParallelFor parallel_for);

/// The host device that stays on the calling thread. Any number of threads may use it at once.
Device* serial_host();

}  // namespace shardsim::internal
