#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/layout/placement.hpp"
#include "core/tensor/tensor.hpp"
#include "sim/model/findings.hpp"

// What the launcher records of a training script in one process, and what a report says of it.
namespace shardsim::internal {

/// Sums over the finite elements of some tensors. They do not depend on how the elements are dealt to ranks and calls.
struct Moments {
  double count = 0;
  double sum = 0;
  double magnitudes = 0;
  double signed_squares = 0;
  double squares = 0;
  double fourth_powers = 0;
};

/// All calls of one module in the forward passes of one step.
struct ModuleTrace {
  /// Empty for the model itself.
  std::string name;
  std::string type;
  /// Where it is first called.
  SourceLine source;
  Moments input;
  Moments output;
};

/// What a DTensor says of itself.
struct StatedLayout {
  Dims shape;
  Dims mesh_shape;
  Dims coordinates;
  Placements placements;
  /// Tells meshes of one shape apart.
  int first_rank = 0;
};

/// A module's parameter, or a tensor that only an optimiser holds, such as a slice of a flat buffer.
struct TrainedTensor {
  /// A tied parameter has several.
  std::vector<std::string> names;
  bool is_in_module = true;
  /// Of its declared dtype. The values are kept in float32 or float64.
  double epsilon = 0;
  std::optional<StatedLayout> stated;
  /// Where its module is called, or its optimiser steps.
  SourceLine source;
  /// The later its module ends in the forward pass, the earlier its gradient is made.
  int forward_place = 0;
  /// Whether its first values were read from a file that the script did not write. Known only of the reference.
  bool is_from_file = false;

  const std::string& name() const { return names[0]; }
};

/// A process just before an optimiser step, or when it has taken its last. The lists go by tensor.
struct Snapshot {
  /// Undefined for a tensor that has no memory.
  Tensors weights;
  /// Undefined unless an optimiser is about to use it.
  Tensors gradients;
  /// Whether it has had a gradient, or its module has run. A pipeline stage may keep others that it never updates.
  std::vector<bool> is_in_use;
  /// In the order in which they first end.
  std::vector<ModuleTrace> modules;
  /// The model's first input, in each of its calls.
  Tensors batches;
  /// Whether the optimiser's step communicates, and so may be what reduces the gradients.
  bool communicates_in_step = false;
  /// Of the last one: whether the script went on to change the weights, which are here as its last step left them.
  bool is_changed_afterwards = false;
  SourceLine backward;
  SourceLine update;
};

/// Ranks with which a rank shares the work of a forward pass.
struct ModelGroup {
  std::vector<int> members;
  /// Whether they send each other tokens or a stage's results, rather than gather or reduce shards.
  bool routes = false;
};

struct TrainingRecord {
  int steps() const { return snapshots.empty() ? 0 : static_cast<int>(snapshots.size()) - 1; }

  std::vector<TrainedTensor> tensors;
  /// One for each step, and one after the last; or none.
  std::vector<Snapshot> snapshots;
  std::vector<ModelGroup> groups;
};

/// A module or a parameter, with its relative error. That is negative where it was not compared.
struct TreeEntry {
  std::string name;
  /// Empty for a parameter.
  std::string type;
  /// Of a module's output, or a parameter's gradient.
  double error = -1;
  bool departs = false;
};

struct TrainingSummary {
  int ranks = 0;
  /// Of the one-process run; with no reference, the names that have replicas.
  int parameters = 0;
  int parameters_compared = 0;
  /// The largest relative errors, or negative where there was no reference.
  double gradient_error = -1;
  double weight_error = -1;
  std::vector<std::string> not_compared;
  /// What was mapped from GPUs to CPUs.
  std::vector<std::string> mapped;
  /// What else was done to make the runs comparable.
  std::vector<std::string> notes;
  /// At the step that fails, or else the first.
  std::vector<TreeEntry> tree;
};

}  // namespace shardsim::internal
