#pragma once

#include "core/exec/backend.hpp"
#include "core/ops/registry.hpp"
#include "sim/input/meshes.hpp"
#include "sim/model/findings.hpp"
#include "sim/model/pictures.hpp"
#include "sim/model/settings.hpp"

namespace shardsim::internal {

/// Calls of one kind of collective over one set of mesh dimensions, on the rank that makes most.
struct Traffic {
  std::string collective;
  std::string mesh_dim;
  int64_t calls = 0;
  double bytes = 0;
  /// From the scenario's "links", if they cover its mesh dimensions.
  std::optional<double> estimated_seconds;
};

/// What some ranks each need.
struct RankMemory {
  std::vector<int> ranks;
  double peak_bytes = 0;
  /// Of the tensors that require a gradient.
  double parameter_bytes = 0;
  /// Of each of these ranks.
  std::vector<Traffic> traffic;
};

struct ProgramOutcome {
  /// In the program's order.
  std::vector<Failure> failures;
  std::vector<Warning> warnings;
  /// Steps run, over all iterations.
  int64_t steps = 0;
  /// Comparisons of values that were made, and those that the settings left out.
  int64_t checks = 0;
  int64_t checks_not_run = 0;
  std::vector<Traffic> traffic;
  /// Only with `shapes_only` or `pictures`; the largest peak first.
  std::vector<RankMemory> memory;
  /// Only with `pictures`.
  std::vector<TensorPicture> tensors;
  Timeline timeline;
};

/// Runs a scenario's "tensors", "steps" and "iterations", with its "tolerance". Bad input throws InputError.
ProgramOutcome run_program(const Node& scenario, const Meshes& meshes, const Registry& registry, Backend& backend,
                           const RunSettings& settings);

}  // namespace shardsim::internal
