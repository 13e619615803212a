#pragma once

#include <vector>

#include "core/exec/world.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// An occurrence of a step, and the ranks that take it.
struct Assignment {
  bool is_in(int iteration) const {
    return step->when.iterations.empty() || std::ranges::count(step->when.iterations, iteration) > 0;
  }

  const Step* step;
  /// In the program's order.
  size_t position;
  Ranks ranks;
  /// Whether a gradient is taken at or after it, which may pass through it.
  bool is_recorded = false;
  /// How many of the program's steps it stands for, after `merge_alike_ranks`.
  int count = 1;
  int recomputed_block = 0;
};

/// Whether it is a backward, or expects a gradient.
bool takes_gradient(const Step& step);

/// Neighbours that differ only in the ranks that take them are one step, whose result can then be checked whole.
/// Refuses a step that no rank takes, which would pass unchecked.
std::vector<Assignment> assign_steps(const Program& program, World& world);

/// Where ranks each take a run of per-rank steps of their own, and several runs are the same, gives those ranks one run
/// together. Says whether it found any. The values and calls stay the same, but a finding could no longer name each
/// rank's own line.
bool merge_alike_ranks(std::vector<Assignment>& assignments, World& world);

}  // namespace shardsim::internal
