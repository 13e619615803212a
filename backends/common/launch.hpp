#pragma once

#include <cstdint>
#include <optional>

namespace shardsim::internal {

/// How far apart a job's processes are, as far as their launcher says.
enum class Spread : uint8_t {
  Unknown,
  OneMachine,
  /// Several torchruns started them. Each usually has a machine to itself, but nothing says so.
  SeveralLaunchers,
  SeveralMachines
};

/// This process's place among those that a launcher started.
struct Launch {
  int process = 0;
  int process_count = 1;
  /// Among the processes on this machine.
  int local_process = 0;
  Spread spread = Spread::Unknown;
  /// The variable that gave the count, for messages.
  const char* count_variable = "";
};

/// Of torchrun, Open MPI's mpirun, MPICH's mpiexec or Slurm's srun; where one started another, of the inner one. Empty
/// if none started this process. Throws BackendError if the variables make no sense.
std::optional<Launch> launch_from_environment();
/// The same without torchrun, which cannot start a job of MPI.
std::optional<Launch> mpi_launch_from_environment();

/// Empty if it is not set. Throws BackendError unless it is a number in the range.
std::optional<int> number_in(const char* variable, int lowest, int highest);

}  // namespace shardsim::internal
