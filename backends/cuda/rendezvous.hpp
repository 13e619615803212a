#pragma once

#include <cstddef>
#include <span>

#include "backends/cuda/deadline.hpp"
#include "backends/cuda/job.hpp"

namespace shardsim::internal::cuda {

/// Gives process 0's `bytes` to every other process of the job, over TCP. They may start in any order. Throws
/// BackendError, naming who is missing, once the deadline has passed, and at once if the job spans machines and
/// its address is the loopback.
void broadcast_over_tcp(const Job& job, std::span<std::byte> bytes, const Deadline& deadline);

}  // namespace shardsim::internal::cuda
