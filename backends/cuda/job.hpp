#pragma once

#include <optional>
#include <string>

#include "backends/common/launch.hpp"

namespace shardsim::internal::cuda {

struct Job : Launch {
  /// Where process 0 listens for the others.
  std::string address;
  int port = 0;
};

/// Empty if no launcher started this process. Throws BackendError if the variables make no sense.
std::optional<Job> job_from_environment();

}  // namespace shardsim::internal::cuda
