#pragma once

#include "core/exec/world.hpp"
#include "sim/input/meshes.hpp"

namespace shardsim::internal {

/// Who takes a step, and in which iterations.
struct When {
  /// Refuses one that no rank or iteration meets: such a step would pass unchecked.
  When(const Node& step, const Meshes& meshes, World& world, int iteration_count);

  bool includes(int iteration) const { return iterations.empty() || std::ranges::count(iterations, iteration) > 0; }

  Ranks ranks;
  /// Empty for all.
  std::vector<int> iterations;
};

}  // namespace shardsim::internal
