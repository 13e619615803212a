#pragma once

#include "core/exec/machine.hpp"
#include "sim/input/move_entry.hpp"
#include "sim/judges/moves/run_moves.hpp"

namespace shardsim::internal {

/// Runs and checks moves on one world, and so from one thread at a time.
class MoveRunner {
 public:
  MoveRunner(int ranks, Backend& backend, const RunSettings& settings)
      : settings_(settings), world_(ranks), maps_(world_), machine_(world_, maps_, backend, settings.share_slots) {}

  /// The failures have no place yet. Refuses a move that needs more memory than the settings allow.
  std::pair<MoveResult, std::vector<Failure>> run(const Spec& from, const Spec& to, const MoveOptions& options);

 private:
  void check_memory(const Code& code, DType dtype) const;
  void execute(Code& code, const Local& result, const std::function<void(const Shards&)>& look) const;

  RunSettings settings_;
  World world_;
  SlotMaps maps_;
  Machine machine_;
};

}  // namespace shardsim::internal
