#pragma once

#include "core/exec/backend.hpp"
#include "sim/model/results.hpp"
#include "sim/model/settings.hpp"

namespace shardsim::internal {

struct MovesOutcome {
  std::vector<MoveResult> moves;
  std::vector<Failure> failures;
};

/// Plans, runs and checks redistributions. Bad input throws InputError.
MovesOutcome run_moves(const std::vector<MoveEntry>& entries, Backend& backend, const RunSettings& settings);

}  // namespace shardsim::internal
