#pragma once

#include <functional>
#include <optional>

#include "core/exec/code.hpp"
#include "sim/model/findings.hpp"
#include "sim/model/transport.hpp"

namespace shardsim::internal {

/// What messages need to know of an instruction's `step`.
struct StepLabel {
  /// What a failure there is `at`.
  std::string at;
  SourceLine source;
  int iteration = 0;
};

/// A rank at an instruction.
struct Arrival {
  int rank;
  int index;
};

struct OrderFindings {
  /// The first `collective_mismatch` or `deadlock`.
  std::optional<Failure> failure;
  std::vector<Warning> warnings;
  /// With a failure, by rank: the call that holds it up, and the lowest rank that this waits for. Either may be -1.
  std::vector<int> stuck_at;
  std::vector<int> awaited;
  /// The sides of a mismatch. Where only the order of their names is wrong, these ranks have gone on.
  std::vector<Arrival> mismatched;
};

/// Matches all ranks' collectives and messages, from the instructions alone. If the code is not `complete`, ranks
/// that are left waiting may yet be met, and are no deadlock. With no `transport` the rules are gloo's, and an order
/// that cannot end on NCCL is a warning.
OrderFindings check_order(const Code& code, const std::vector<StepLabel>& steps, bool complete,
                          std::optional<Transport> transport = {});

}  // namespace shardsim::internal
