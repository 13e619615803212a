#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sim/judges/training/value_search.hpp"

namespace shardsim::internal::training {

/// By tensor: where it lies in the reference's targets.
using Locations = std::vector<Location>;

/// The part of a tensor's elements that are in no stretch of `location`, leaving out padding that is always zero.
double share_unlocated(const TrainingRecord& record, int tensor, const Location& location);
/// Whether it is zero throughout, and so is its gradient.
inline bool is_all_padding(const TrainingRecord& record, int tensor) {
  return share_unlocated(record, tensor, {}) == 0;
}

/// Finds a tensor that only an optimiser holds in the same process's modules, and goes on by their `locations`.
class OwnModuleSearch {
 public:
  explicit OwnModuleSearch(const TrainingRecord& record) : record_(record) {}

  /// Empty if it is not there.
  Location find(int tensor, const Locations& locations);

 private:
  /// By the first `snapshots` values of each element.
  Location find_by(int tensor, size_t snapshots);

  const TrainingRecord& record_;
  std::map<size_t, ValueSearch> searches_;
};

/// The one-process run at its first step. Its *targets* are the tensors in which all others are located: its modules'
/// parameters, and whatever its optimisers hold that is no copy of those. They keep their numbers among its tensors.
class ReferenceModel {
 public:
  explicit ReferenceModel(const TrainingRecord& record);

  const TrainingRecord& record() const { return record_; }
  const TrainedTensor& operator[](int target) const { return record_.tensors[target]; }
  const std::vector<int>& targets() const { return targets_; }
  /// Of its own tensors.
  const Locations& locations() const { return locations_; }
  const Tensors& weights() const { return record_.snapshots[0].weights; }
  const Dims& shape_of(int target) const { return weights()[target].shape(); }
  /// -1 if there is none.
  int named(const std::string& name) const;
  int namesake_of(const TrainedTensor& tensor) const;
  const ValueSearch& search() const;

  /// Chooses among locations that all fit a tensor's values, by whether its `gradient` is
  /// the reference's, give or take a factor. A fault that this could hide shows in the next step's forward pass.
  bool is_confirmed(const Location& location, const Tensor& gradient) const;

 private:
  const TrainingRecord& record_;
  std::vector<int> targets_;
  Locations locations_;
  std::map<std::string, int> by_name_;
  mutable std::optional<ValueSearch> search_;
};

}  // namespace shardsim::internal::training
