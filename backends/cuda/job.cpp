#include "backends/cuda/job.hpp"

#include <cstdlib>

namespace shardsim::internal::cuda {
namespace {

constexpr int highest_port = 65535;
constexpr int torchrun_default_port = 29500;

int meeting_port() {
  if (const std::optional<int> chosen = number_in("SHARDSIM_PORT", 1, highest_port)) return *chosen;
  // torchrun's own store holds MASTER_PORT.
  return number_in("MASTER_PORT", 1, highest_port - 1).value_or(torchrun_default_port) + 1;
}

}  // namespace

std::optional<Job> job_from_environment() {
  const std::optional<Launch> launch = launch_from_environment();
  if (!launch) return std::nullopt;
  const char* const address = std::getenv("MASTER_ADDR");
  return Job{*launch, address != nullptr ? address : "127.0.0.1", meeting_port()};
}

}  // namespace shardsim::internal::cuda
