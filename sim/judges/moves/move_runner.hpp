#pragma once

#include <variant>

#include "core/plan/handover.hpp"
#include "sim/model/program.hpp"
#include "sim/model/results.hpp"
#include "sim/runtime/engine.hpp"
#include "sim/runtime/leaf_source.hpp"

namespace shardsim::internal {

/// Runs and checks moves on one engine, and so from one thread at a time.
class MoveRunner {
 public:
  MoveRunner(int ranks, Backend& backend, const RunSettings& settings)
      : settings_(settings), engine_(ranks, backend, settings, Comparison::ByShard) {}

  /// The failures have no place yet. Refuses a move that needs more memory than the settings allow.
  std::pair<MoveResult, std::vector<Failure>> run(const Spec& from, const Spec& to, const MoveOptions& options);

 private:
  using Planned = std::variant<Plan, Handover>;

  std::optional<Failure> try_lone_pieces(const Spec& from, const Spec& to, const MoveOptions& options);
  LeafSource filled_with(const Spec& spec, fill::Arange elements);
  /// Replaces the engine's code, and gives the register of the result. Throws ShapeMismatch where a step of a user's
  /// plan is given shapes that it cannot take.
  Local lower(const Spec& from, const Spec& to, LeafSource leaf, const Planned& planned, const MoveOptions& options);
  void execute(Local result, const std::function<void(const Shards&)>& look);

  RunSettings settings_;
  Engine engine_;
};

}  // namespace shardsim::internal
