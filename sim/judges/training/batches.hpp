#pragma once

#include <span>
#include <string>

#include "sim/model/training.hpp"

namespace shardsim::internal::training {

struct BatchDifference {
  /// Lines that each start with a line break. Empty if the batches are alike, or cannot be lined up.
  std::string description;
  /// Whether the ranks have samples that the reference lacks.
  bool has_foreign_rows = false;
  bool are_lined_up = false;
};

/// Compares the samples that the model is given in one step.
BatchDifference compare_batches(std::span<const TrainingRecord> ranks, const Snapshot& reference, int step);

}  // namespace shardsim::internal::training
