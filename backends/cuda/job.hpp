#pragma once

#include <optional>
#include <string>

namespace shardsim::internal::cuda {

/// This process's place among those that mpirun or torchrun started.
struct Job {
  int process = 0;
  int process_count = 1;
  /// Among the processes on this machine.
  int local_process = 0;
  /// Where process 0 listens for the others.
  std::string address;
  int port = 0;
};

/// Empty if no launcher's variables are set. Throws BackendError if they make no sense.
std::optional<Job> job_from_environment();

}  // namespace shardsim::internal::cuda
