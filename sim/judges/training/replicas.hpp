#pragma once

#include <optional>
#include <span>

#include "sim/model/results.hpp"

// What can be judged of the ranks' training with no reference.
namespace shardsim::internal::training {

/// The steps that all ranks have taken, leaving out those that take none.
int steps_of_all(std::span<const TrainingRecord> ranks);
/// A weak check, if some ranks take steps that others, or the reference with its `reference_steps`, do not.
std::optional<Warning> uneven_steps(std::span<const TrainingRecord> ranks, int reference_steps);

Failure unequal_start(const TrainedTensor& tensor, int rank, int other);

/// Finds the tensors that should be equal on two ranks, and checks that they stay so. `epsilon` is that of the
/// narrowest dtype in the run.
ScenarioResult check_replicas(std::span<const TrainingRecord> ranks, double epsilon);

}  // namespace shardsim::internal::training
