#pragma once

#include <memory>
#include <string_view>

#include "core/exec/backend.hpp"

namespace shardsim::internal::cli {

/// "sim", "mpi" or "cuda". Throws BackendError, with the reason, for one that is unavailable.
std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options);

}  // namespace shardsim::internal::cli
