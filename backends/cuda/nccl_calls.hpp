#pragma once

#include <nccl.h>

#include <functional>
#include <span>
#include <string>

namespace shardsim::internal::cuda {

/// Takes "in progress" as success.
void check(ncclResult_t status);

/// The version of the library that is loaded, such as "2.28.9". Throws BackendError if it is too old.
std::string usable_nccl_version();

ncclConfig_t non_blocking();

/// A thread that drives several GPUs must group its calls, or the first would wait for the second.
void as_group(const std::function<void()>& calls);

/// Whether NCCL has finished its part of the last calls. Only then is their work in the streams. Skips null entries.
bool is_settled(std::span<const ncclComm_t> comms);

}  // namespace shardsim::internal::cuda
