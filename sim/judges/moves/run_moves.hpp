#pragma once

#include <map>

#include "core/exec/backend.hpp"
#include "sim/input/meshes.hpp"
#include "sim/model/findings.hpp"
#include "sim/model/pictures.hpp"
#include "sim/model/settings.hpp"

namespace shardsim::internal {

struct MoveResult {
  /// In the short spellings.
  std::vector<std::string> from;
  std::vector<std::string> to;
  std::map<std::string, int> collectives;
  int64_t bytes = 0;
  /// What the neediest rank lacks, for a move with no Partial.
  std::optional<int64_t> lower_bound;
  /// Whether its elements were compared.
  bool checked = false;
  /// With pictures: what moves, why it failed, and its plan. A long sweep has frames for only some moves.
  std::string tensor;
  std::string complaint;
  std::vector<Frame> frames;
};

struct MovesOutcome {
  std::vector<MoveResult> moves;
  std::vector<Failure> failures;
};

/// Plans, runs and checks a scenario's "redistributions". Bad input throws InputError.
MovesOutcome run_moves(const Node& redistributions, const Meshes& meshes, Backend& backend,
                       const RunSettings& settings);

}  // namespace shardsim::internal
