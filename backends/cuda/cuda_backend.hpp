#pragma once

#include <memory>
#include <string>

#include "core/exec/backend.hpp"

namespace shardsim::internal::cuda {

/// Under a launcher, each process drives one GPU; otherwise this one drives all that it can see. `name` is what
/// reports call the backend. Throws BackendError, with the reason, if there is no GPU or NCCL is too old.
std::unique_ptr<Backend> open_backend(std::string name, Device* host, const BackendOptions& options);

/// Writes the libraries' versions and the GPUs, or else why there are none and gives false.
bool describe_backend(std::string& description);

}  // namespace shardsim::internal::cuda
