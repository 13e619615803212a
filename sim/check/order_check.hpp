#pragma once

#include <functional>
#include <optional>

#include "core/exec/code.hpp"
#include "sim/report/findings.hpp"

namespace shardsim::internal {

/// What messages need to know of an instruction's `step`.
struct StepLabel {
  /// What a failure there is `at`.
  std::string at;
  SourceLine source;
  int iteration = 0;
};

/// The call at which a rank is at fault, or past which it cannot go.
struct Stop {
  /// From the least to the most to blame.
  enum class Cause : uint8_t { None, Waits, Cycle, Mismatch };

  Cause cause = Cause::None;
  int index = -1;
  /// The ranks that it waits for, if the failure names them.
  std::string awaited;
};

struct OrderFindings {
  /// The first `collective_mismatch` or `deadlock`.
  std::optional<Failure> failure;
  std::vector<Warning> warnings;
  /// By rank, if there is a failure.
  std::vector<Stop> stops;
};

/// Matches all ranks' collectives and messages, from the instructions alone. If the code is not `complete`, ranks
/// that are left waiting may yet be met, and are no deadlock.
OrderFindings check_order(const Code& code, const std::vector<StepLabel>& steps, bool complete);

}  // namespace shardsim::internal
