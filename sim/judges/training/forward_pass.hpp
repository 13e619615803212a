#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sim/judges/training/reference_model.hpp"

namespace shardsim::internal::training {

struct ForwardPass {
  /// The reference's modules, in the order in which they end.
  std::vector<TreeEntry> modules;
  /// The first module that departs, if the model's output does.
  std::optional<Failure> departure;
  /// Whether it is the model's own input that departs.
  bool input_departs = false;
  /// Whether the model's output is known to agree.
  bool agrees = false;
};

/// Compares modules' inputs and outputs by their moments, which takes no layout. An activation may be a replica, a
/// slice or a piece of a sum, and the moments miss a permutation, so this only locates a fault that is already certain.
ForwardPass compare_forward(std::span<const TrainingRecord> ranks, std::span<const Locations> locations,
                            const ReferenceModel& model, const Snapshot& reference, int step);

}  // namespace shardsim::internal::training
