#pragma once

#include "tools/gpu_order/cases.hpp"

namespace shardsim::internal::gpu_order {

struct ReplaySettings {
  size_t message_bytes;
  /// How long the calls may take before they are said to hang.
  double patience_seconds;
  /// NCCL connects two ranks at their first call together, and the host waits for that. If this is set, all are
  /// connected beforehand, as in a program's later iterations.
  bool connects_first;
};

struct ReplayOutcome {
  enum class End : uint8_t { Finished, Hung, Failed };

  End end;
  std::string description;
  double seconds;
};

/// Runs the case on NCCL, in a new process for each rank. The caller must not have used CUDA or started a thread.
/// Throws BackendError if the ranks cannot get as far as the case's first call.
ReplayOutcome replay(const OrderCase& order, const ReplaySettings& settings);

}  // namespace shardsim::internal::gpu_order
