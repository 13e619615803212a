#pragma once

#include <memory>
#include <string_view>

#include "core/exec/backend.hpp"

namespace shardsim::internal::cli {

struct BackendOptions {
  /// How long a collective may take on a backend that can hang.
  double timeout_seconds = 60;
};

/// "sim", "mpi" or "cuda". Throws BackendError, with the reason, for one that is unavailable.
std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options);

}  // namespace shardsim::internal::cli
