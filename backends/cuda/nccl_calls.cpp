#include "backends/cuda/nccl_calls.hpp"

#include <fmt/format.h>

#include "backends/cuda/status.hpp"

namespace shardsim::internal::cuda {
namespace {

/// The first that puts off the end of an abort until the end of its group.
constexpr int oldest_nccl = NCCL_VERSION(2, 22, 3);

std::string dotted(int version) { return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100); }

}  // namespace

void check(ncclResult_t status) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  const std::string_view detail = ncclGetLastError(nullptr);
  throw BackendError(fmt::format("NCCL: {}{}{}", ncclGetErrorString(status), detail.empty() ? "" : ": ", detail));
}

std::string usable_nccl_version() {
  int version = 0;
  check(ncclGetVersion(&version));
  if (version >= oldest_nccl) return dotted(version);
  throw BackendError(fmt::format("NCCL {} is too old: ending a stalled collective needs {} or later", dotted(version),
                                 dotted(oldest_nccl)));
}

ncclConfig_t non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

void as_group(const std::function<void()>& calls) {
  check(ncclGroupStart());
  try {
    calls();
  } catch (...) {
    release_or_warn([] { check(ncclGroupEnd()); });
    throw;
  }
  check(ncclGroupEnd());
}

bool is_settled(std::span<const ncclComm_t> comms) {
  bool settled = true;
  for (ncclComm_t comm : comms) {
    if (comm == nullptr) continue;
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(comm, &state));
    check(state);
    settled = settled && state == ncclSuccess;
  }
  return settled;
}

}  // namespace shardsim::internal::cuda
