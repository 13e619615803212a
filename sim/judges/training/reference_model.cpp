#include "sim/judges/training/reference_model.hpp"

#include <algorithm>

namespace shardsim::internal::training {
namespace {

/// Empty unless the tensor has one shape throughout.
Tensors history_of(const TrainingRecord& record, int tensor, size_t snapshots) {
  Tensors history;
  for (size_t i = 0; i < snapshots; ++i) {
    history.push_back(record.snapshots[i].weights[tensor]);
    if (!has_elements(history[i]) || !(history[i].shape() == history[0].shape())) return {};
  }
  return history;
}

/// A master copy in float32 equals the modules' parameters only when it is rounded as they are.
DType narrowest_dtype(const TrainingRecord& record) {
  DType narrowest = DType::Float64;
  for (const DType dtype : {DType::Float32, DType::Float16, DType::BFloat16}) {
    if (std::ranges::count(record.tensors, epsilon(dtype), &TrainedTensor::epsilon) > 0) narrowest = dtype;
  }
  return narrowest;
}

/// By element: whether it is anything but zero at some time, in its value or its gradient. The rest may be padding.
std::vector<bool> live_elements(const TrainingRecord& record, int tensor) {
  std::vector<bool> is_live(record.snapshots[0].weights[tensor].numel());
  for (const Snapshot& snapshot : record.snapshots) {
    for (const Tensor& values : {snapshot.weights[tensor], snapshot.gradients[tensor]}) {
      if (!values.defined() || values.numel() != std::ssize(is_live)) continue;
      for (int64_t i = 0; i < values.numel(); ++i) is_live[i] = is_live[i] || element(values, i) != 0;
    }
  }
  return is_live;
}

}  // namespace

Location OwnModuleSearch::find_by(int tensor, size_t snapshots) {
  const DType dtype = narrowest_dtype(record_);
  if (!searches_.contains(snapshots)) {
    std::vector<Keys> keys(record_.tensors.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      const Tensors history = history_of(record_, static_cast<int>(i), snapshots);
      if (record_.tensors[i].is_in_module && !history.empty()) keys[i] = keys_of(history, dtype);
    }
    searches_.emplace(snapshots, keys);
  }
  const Tensors history = history_of(record_, tensor, snapshots);
  return history.empty() ? Location() : searches_.at(snapshots).find(keys_of(history, dtype), history[0].numel());
}

Location OwnModuleSearch::find(int tensor, const Locations& locations) {
  // Constants are told apart by what training makes of them, unless a fault keeps that from reaching the modules.
  Location location = find_by(tensor, std::max(2, record_.steps()));
  if (share_unlocated(record_, tensor, location) > 0) {
    const std::vector<bool> is_live = live_elements(record_, tensor);
    const Location by_start = find_by(tensor, 1);
    const Location by_history = share_unlocated(record_, tensor, by_start) > 0 ? location : Location();
    location.clear();
    for (int64_t i = 0; i < std::ssize(is_live); ++i) {
      std::optional<Stretch> there = element_at(by_history, i);
      if (!there && is_live[i]) there = element_at(by_start, i);
      if (there) append(location, *there);
    }
  }
  return share_unlocated(record_, tensor, location) <= 0.5 ? composed(location, locations) : Location();
}

double share_unlocated(const TrainingRecord& record, int tensor, const Location& location) {
  if (count_of(location) == record.snapshots[0].weights[tensor].numel()) return 0;
  std::vector<bool> is_live = live_elements(record, tensor);
  const auto live = std::ranges::count(is_live, true);
  for (const Stretch& stretch : location) std::fill_n(is_live.begin() + stretch.local, stretch.length, false);
  return live == 0 ? 0 : static_cast<double>(std::ranges::count(is_live, true)) / static_cast<double>(live);
}

ReferenceModel::ReferenceModel(const TrainingRecord& record) : record_(record), locations_(record.tensors.size()) {
  OwnModuleSearch in_modules(record);
  for (const bool is_in_module : {true, false}) {
    for (int tensor = 0; tensor < std::ssize(record.tensors); ++tensor) {
      if (record.tensors[tensor].is_in_module != is_in_module || !has_elements(weights()[tensor])) continue;
      if (!is_in_module) locations_[tensor] = in_modules.find(tensor, locations_);
      if (!locations_[tensor].empty()) continue;
      locations_[tensor] = {{tensor, 0, 0, weights()[tensor].numel()}};
      targets_.push_back(tensor);
      for (const std::string& name : record.tensors[tensor].names) by_name_.emplace(name, tensor);
    }
  }
}

int ReferenceModel::named(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : -1;
}

int ReferenceModel::namesake_of(const TrainedTensor& tensor) const {
  const auto known = std::ranges::find_if(tensor.names, [&](const std::string& name) { return named(name) >= 0; });
  return known != tensor.names.end() ? named(*known) : -1;
}

const ValueSearch& ReferenceModel::search() const {
  if (!search_) {
    std::vector<Keys> keys(record_.tensors.size());
    for (const int target : targets_) keys[target] = keys_of({&weights()[target], 1});
    search_.emplace(keys);
  }
  return *search_;
}

bool ReferenceModel::is_confirmed(const Location& location, const Tensor& gradient) const {
  const Tensors& gradients = record_.snapshots[0].gradients;
  const auto lacks_gradient = [&](const Stretch& stretch) { return !gradients[stretch.target].defined(); };
  if (!gradient.defined() || std::ranges::any_of(location, lacks_gradient)) return false;
  Numbers got;
  Numbers wanted;
  for_each_element(location, [&](const Stretch& stretch, int64_t local, int64_t position) {
    got.push_back(element(gradient, local));
    wanted.push_back(element(gradients[stretch.target], position));
  });
  // A few numbers are too easily a multiple of others.
  const bool are_many = got.size() >= 8;
  return distance(got, wanted, are_many ? best_factor(got, wanted) : 1) < (are_many ? 0.1 : 0.02) * norm(got);
}

}  // namespace shardsim::internal::training
