#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sim/judges/training/gradient_causes.hpp"
#include "sim/judges/training/layouts.hpp"
#include "sim/model/results.hpp"

namespace shardsim::internal::training {

/// What a run of the reference is given, by its tensors. NaN stands for an element's own value, and an undefined tensor
/// for all of them.
struct Feed {
  Tensors weights;
  /// By step. With the ranks' gradients, an optimiser cannot magnify their rounding, and its update is judged apart.
  std::vector<Tensors> gradients;
  /// What the loss is multiplied by, so that even terms which no weight moves are rounded anew.
  double loss_scale = 1;
};

struct Verdict {
  /// With its `training` summary.
  ScenarioResult result;
  /// Whether something is off by more than rounding is sure to explain, and no shaken runs were given to measure it.
  bool has_doubt = false;
  /// Why nothing could be decided, if that is so.
  std::string obstacle;
  /// How many gradients depart.
  int64_t departures = 0;
  bool forward_departs = false;
  bool samples_differ = false;
  bool has_foreign_samples = false;
};

/// Judges the ranks' training by that of one process. It keeps references to the records.
class Comparison {
 public:
  /// `probe` is a run of the reference that was given nothing. `epsilon` is that of the narrowest dtype in the runs.
  Comparison(std::span<const TrainingRecord> ranks, const TrainingRecord& probe, std::vector<std::vector<int>> groups,
             double epsilon);

  /// What the first weights alone show. It has neither a failure nor an obstacle if the runs can be compared.
  Verdict judge_start() const;
  /// With a `shake` of 1 or -1, every number is moved by a few dozen roundings, one way or the other. A value that
  /// rounding could carry over a threshold is so carried over it in one of the two.
  Feed feed(int shake) const;
  /// Of runs that were given `feed(0)`, and either nothing more or both shaken feeds.
  Verdict judge(const TrainingRecord& reference, std::span<const TrainingRecord> shaken) const;
  /// Judges only the weights, and lets each be off by `slack` of its update.
  ScenarioResult judge_updates(const TrainingRecord& reference, double slack) const;
  /// Of runs whose losses were made too small for clipping. Adds a failure if all gradients are off by one factor, and
  /// gives false if they are off in another way, which says only that the losses were not scaled alike.
  bool judge_scale(const TrainingRecord& reference, ScenarioResult& result) const;
  /// The relative error of all gradients together in the first step.
  double overall_error(const TrainingRecord& reference) const;

 private:
  class Judging;

  int64_t count_of(int target) const { return model_.weights()[target].numel(); }
  /// For a target that the reference has read from a file.
  std::optional<Failure> unloaded(int target, const Pieces& weights) const;
  /// Whether an optimiser that communicates has yet to reduce these gradients.
  bool is_pending(const Pieces& gradients, int target, int step) const;
  /// What such an optimiser must multiply their average by.
  double pending_scale(int target) const;
  /// All gradients of the first step in a row: the ranks', and the reference's.
  std::pair<Numbers, Numbers> first_gradients(const TrainingRecord& reference) const;
  /// From a value for each target's elements, those of the reference's tensors.
  Tensors spread(const std::vector<Numbers>& by_target) const;

  std::span<const TrainingRecord> ranks_;
  std::vector<std::vector<int>> groups_;
  double epsilon_;
  ReferenceModel model_;
  Layouts layouts_;
  Holdings holdings_;
  /// The targets that are in use, in the backward's order.
  std::vector<int> targets_;
  int steps_;
};

}  // namespace shardsim::internal::training
