#include "backends/common/launch.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <span>

#include "core/base/errors.hpp"
#include "core/base/limits.hpp"

namespace shardsim::internal {
namespace {

/// The names of a launcher's variables, or null for those that it lacks.
struct Launcher {
  /// Is set only where this launcher has started the process.
  const char* sign;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  const char* machines;
  Spread when_not_all_are_local = Spread::SeveralMachines;
  /// Slurm starts an interactive shell as a step of one task, and what is typed there is not a launcher's process.
  bool may_start_a_shell = false;
};

/// Each may be started by those after it, whose variables it then passes on.
constexpr std::array<Launcher, 5> launchers{
    {{"WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", nullptr, Spread::SeveralLaunchers},
     {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
      "OMPI_COMM_WORLD_LOCAL_SIZE", nullptr},
     // PMI_SIZE is no sign of MPICH's launcher, since srun may set it too.
     {"MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", nullptr},
     // Not SLURM_NTASKS, which the one process of an sbatch script or of salloc's shell also has.
     {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", nullptr, "SLURM_STEP_NUM_NODES",
      Spread::SeveralMachines, true},
     {"PMI_SIZE", "PMI_RANK", "PMI_SIZE", nullptr, nullptr, nullptr}}};

int required_number(const Launcher& launcher, const char* variable, int lowest, int highest) {
  const std::optional<int> number = number_in(variable, lowest, highest);
  if (!number) throw BackendError(fmt::format("{} is set, but {} is not", launcher.sign, variable));
  return *number;
}

Spread spread_of(const Launcher& launcher, int size) {
  if (const std::optional<int> machines = number_in(launcher.machines, 1, size)) {
    return *machines > 1 ? Spread::SeveralMachines : Spread::OneMachine;
  }
  if (const std::optional<int> local = number_in(launcher.local_size, 1, limits::ranks)) {
    return *local < size ? launcher.when_not_all_are_local : Spread::OneMachine;
  }
  return Spread::Unknown;
}

bool holds_number(const char* variable, int number) {
  const char* const text = std::getenv(variable);
  return text != nullptr && text == std::to_string(number);
}

std::optional<Launch> innermost_of(std::span<const Launcher> nested) {
  while (!nested.empty() && std::getenv(nested[0].sign) == nullptr) nested = nested.subspan(1);
  if (nested.empty()) return std::nullopt;
  const Launcher& inner = nested[0];
  const int size = required_number(inner, inner.size, 1, limits::ranks);
  if (size == 1 && inner.may_start_a_shell) return std::nullopt;
  const int rank = required_number(inner, inner.rank, 0, size - 1);

  // A script may have copied the rank and the size from an outer launcher, which then knows the rest.
  std::optional<int> local_rank;
  Spread spread = Spread::Unknown;
  for (const Launcher& launcher : nested) {
    if (&launcher != &inner && !(holds_number(launcher.size, size) && holds_number(launcher.rank, rank))) continue;
    if (!local_rank) local_rank = number_in(launcher.local_rank, 0, size - 1);
    if (spread == Spread::Unknown) spread = spread_of(launcher, size);
  }
  return Launch{rank, size, local_rank.value_or(rank), spread, inner.size};
}

}  // namespace

std::optional<int> number_in(const char* variable, int lowest, int highest) {
  const char* const text = variable != nullptr ? std::getenv(variable) : nullptr;
  if (text == nullptr) return std::nullopt;
  const char* const end = text + std::strlen(text);
  int number = 0;
  const auto [stop, error] = std::from_chars(text, end, number);
  if (error != std::errc{} || stop != end || number < lowest || number > highest) {
    throw BackendError(
        fmt::format("{} is \"{}\", and must be a number from {} to {}", variable, text, lowest, highest));
  }
  return number;
}

std::optional<Launch> launch_from_environment() { return innermost_of(launchers); }

std::optional<Launch> mpi_launch_from_environment() { return innermost_of(std::span(launchers).subspan(1)); }

}  // namespace shardsim::internal
