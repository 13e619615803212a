#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sim/judges/training/reference_model.hpp"

namespace shardsim::internal::training {

/// Where each rank's tensors lie in the one-process run's, found from their values at the first step.
struct Layouts {
  std::vector<Locations> by_rank;
  /// Whether the ranks start from other weights, so that the reference must be given theirs.
  bool weights_differ = false;
  /// The names of tensors that are in use, and whose places were guessed or not found.
  std::vector<std::string> guessed;
  std::vector<std::string> unplaced;
  /// The targets whose shards all start with the same values.
  std::vector<std::string> alike;
  /// Weights that are the reference's, but not where they should be.
  std::optional<Failure> failure;
  /// Why the two runs cannot be made to start from the same weights, if they cannot.
  std::string obstacle;
};

Layouts find_layouts(std::span<const TrainingRecord> ranks, const ReferenceModel& reference);

}  // namespace shardsim::internal::training
