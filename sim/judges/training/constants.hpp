#pragma once

#include "sim/judges/training/reference_model.hpp"

namespace shardsim::internal::training {

/// For a shard that is smaller than its target in one dimension: its place as each chunk that it could be.
/// That of the rank's place in a group of its model comes first.
std::vector<Location> chunk_locations(const ReferenceModel& reference, int target, const Dims& shape,
                                      const TrainingRecord& record, int rank);

/// A parameter's name if each rank has built only its own experts or layers, and numbered them from 0.
std::string renumbered(const ReferenceModel& reference, const TrainingRecord& record, int rank,
                       const std::string& name);

struct Choice {
  Location location;
  /// Whether neither a name nor the gradient bears it out.
  bool is_guess = false;
};

/// Where a parameter lies whose values do not say, such as a norm's ones or a bias's zeros: by its name and shape, the
/// `locations` of its neighbours, and its gradient.
Choice locate_constant(const ReferenceModel& reference, const TrainingRecord& record, int rank, int tensor,
                       const Locations& locations);

/// What the reference calls a module or parameter, going by the located parameter that is nearest in the tree.
std::string name_in_reference(const ReferenceModel& reference, const TrainingRecord& record, const Locations& locations,
                              const std::string& name);

}  // namespace shardsim::internal::training
