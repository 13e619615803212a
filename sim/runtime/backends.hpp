#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "core/exec/backend.hpp"

namespace shardsim::internal {

/// "sim", "mpi" or "cuda". Throws BackendError, with the reason, for one that is unavailable.
std::unique_ptr<Backend> open_backend(std::string_view name, const BackendOptions& options);
/// The backend that a module exports. The module stays loaded until the process ends.
std::unique_ptr<Backend> open_module(const std::filesystem::path& module, const BackendOptions& options);

struct BackendStatus {
  std::string name;
  bool is_available;
  /// Its versions and devices, or why it is unavailable.
  std::string description;
};

std::vector<BackendStatus> list_backends();

}  // namespace shardsim::internal
