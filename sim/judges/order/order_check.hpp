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
  /// Said in place of `at` and the line, where steps come from several files: `at model.py:12, from train.py:40`.
  std::string where;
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

/// The same for the calls that real ranks have made, by the rules of `transport` alone, as they have got no further
/// than those let them. A rank that `is_cut_short` would have gone on, so waiting for it is no deadlock.
OrderFindings check_posted_order(const Code& code, const std::vector<StepLabel>& steps, Transport transport,
                                 const std::vector<bool>& is_cut_short);

}  // namespace shardsim::internal
