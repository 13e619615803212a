#include "backends/cuda/job.hpp"

#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "core/base/errors.hpp"
#include "core/base/limits.hpp"

namespace shardsim::internal::cuda {
namespace {

constexpr int highest_port = 65535;
constexpr int torchrun_default_port = 29500;

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;
};

/// torchrun comes first: where mpirun starts one torchrun on each machine, it is the nearer parent.
constexpr std::array<Launcher, 2> launchers{
    {{"RANK", "WORLD_SIZE", "LOCAL_RANK"},
     {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"}}};

std::optional<int> number_in(const char* variable, int lowest, int highest) {
  const char* const text = std::getenv(variable);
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

int meeting_port() {
  if (const std::optional<int> chosen = number_in("SHARDSIM_PORT", 1, highest_port)) return *chosen;
  // torchrun's own store holds MASTER_PORT.
  return number_in("MASTER_PORT", 1, highest_port - 1).value_or(torchrun_default_port) + 1;
}

}  // namespace

std::optional<Job> job_from_environment() {
  for (const Launcher& launcher : launchers) {
    const std::optional<int> size = number_in(launcher.size, 1, limits::ranks);
    if (!size) continue;
    const std::optional<int> rank = number_in(launcher.rank, 0, *size - 1);
    if (!rank) throw BackendError(fmt::format("{} is set, but {} is not", launcher.size, launcher.rank));
    const char* const address = std::getenv("MASTER_ADDR");
    return Job{*rank, *size, number_in(launcher.local_rank, 0, *size - 1).value_or(*rank),
               address != nullptr ? address : "127.0.0.1", meeting_port()};
  }
  return std::nullopt;
}

}  // namespace shardsim::internal::cuda
