#include "sim/judges/training/replicas.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <map>
#include <set>

#include "core/base/random.hpp"
#include "core/base/text.hpp"
#include "sim/judges/training/location.hpp"

namespace shardsim::internal::training {
namespace {

/// A tensor of one rank, with digests of the first values of what is round it.
struct Copy {
  int rank;
  int tensor;
  bool is_constant;
  uint64_t values;
  /// Zero if it has none.
  uint64_t gradient = 0;
  /// Of the tensors that are not constant: in the smallest module round it that has any, and in the whole rank.
  uint64_t surroundings = 0;
  uint64_t model = 0;
  /// Whether its own module has only constants, and they have the size that most such modules' have.
  bool is_usual_norm = false;
};

std::vector<Copy> copies_on(const TrainingRecord& record, int rank) {
  std::vector<Copy> copies;
  std::map<std::string_view, uint64_t> scopes;
  for (int tensor = 0; tensor < std::ssize(record.tensors); ++tensor) {
    const Tensor& values = record.snapshots[0].weights[tensor];
    const Tensor& gradient = record.snapshots[0].gradients[tensor];
    if (!has_elements(values) || !record.snapshots.back().is_in_use[tensor]) continue;
    const Copy& copy =
        copies.emplace_back(Copy{rank, tensor, is_constant(values), digest(values),
                                 has_elements(gradient) && !is_constant(gradient) ? digest(gradient) : 0});
    for (std::string_view scope = record.tensors[tensor].name(); !copy.is_constant && !scope.empty();) {
      scope = parent_of(scope);
      scopes[scope] = mix(scopes[scope], copy.values);
    }
  }
  std::map<int64_t, int> norm_sizes;
  const auto size_of = [&](const Copy& copy) { return record.snapshots[0].weights[copy.tensor].numel(); };
  for (Copy& copy : copies) {
    std::string_view scope = parent_of(record.tensors[copy.tensor].name());
    copy.is_usual_norm = !scopes.contains(scope);
    if (copy.is_usual_norm) ++norm_sizes[size_of(copy)];
    while (!scope.empty() && !scopes.contains(scope)) scope = parent_of(scope);
    copy.model = scopes[""];
    copy.surroundings = scopes[scope];
  }
  const auto count_of = [](const auto& entry) { return std::pair(entry.second, entry.first); };
  for (Copy& copy : copies) {
    copy.is_usual_norm =
        copy.is_usual_norm && size_of(copy) == std::ranges::max_element(norm_sizes, {}, count_of)->first;
  }
  return copies;
}

enum class Kinship : uint8_t { None, Unsure, Replicas };

class ReplicaCheck {
 public:
  ReplicaCheck(std::span<const TrainingRecord> ranks, double epsilon) : ranks_(ranks), epsilon_(epsilon) {
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      for (const Copy& copy : ranks[rank].steps() > 0 ? copies_on(ranks[rank], rank) : std::vector<Copy>()) {
        const auto [entry, is_new] = numbers_.try_emplace(facts_of(copy).name(), by_name_.size());
        if (is_new) by_name_.emplace_back();
        by_name_[entry->second].push_back(copy);
      }
    }
  }

  ScenarioResult run() && {
    TrainingSummary summary{.parameters = static_cast<int>(by_name_.size())};
    result_.steps = steps_of_all(ranks_);
    std::vector<std::string> alone;
    for (const std::vector<Copy>& copies : by_name_) {
      bool has_replicas = false;
      for (size_t i = 1; i < copies.size(); ++i)
        has_replicas = compare(std::span(copies).first(i), copies[i]) || has_replicas;
      if (has_replicas) ++summary.parameters_compared;
      if (!has_replicas) alone.push_back(facts_of(copies[0]).name());
    }
    if (!alone.empty()) summary.not_compared.push_back(some_of(alone) + ", of which no replicas are known");
    if (first_) result_.failures.push_back(std::move(first_->second));
    if (!first_ && unsure_) result_.warnings.push_back(std::move(*unsure_));
    if (const std::optional<Warning> uneven = uneven_steps(ranks_, INT_MAX)) result_.warnings.push_back(*uneven);
    result_.training = std::move(summary);
    return std::move(result_);
  }

 private:
  const TrainedTensor& facts_of(const Copy& copy) const { return ranks_[copy.rank].tensors[copy.tensor]; }
  const Snapshot& at(const Copy& copy, int snapshot) const { return ranks_[copy.rank].snapshots[snapshot]; }

  bool share_work(const Copy& a, const Copy& b, bool routes) const {
    return std::ranges::any_of(ranks_[a.rank].groups, [&](const ModelGroup& group) {
      return group.routes == routes && std::ranges::count(group.members, b.rank) > 0;
    });
  }

  Kinship kinship(const Copy& a, const Copy& b) const {
    if (!(at(a, 0).weights[a.tensor].shape() == at(b, 0).weights[b.tensor].shape())) return Kinship::None;
    const std::optional<StatedLayout>& ours = facts_of(a).stated;
    const std::optional<StatedLayout>& theirs = facts_of(b).stated;
    if (ours && theirs && ours->placements == theirs->placements && ours->mesh_shape == theirs->mesh_shape) {
      for (int dim = 0; dim < ours->coordinates.size(); ++dim) {
        if (!ours->placements[dim].is_replicate() && ours->coordinates[dim] != theirs->coordinates[dim])
          return Kinship::None;
      }
      if (ours->first_rank == theirs->first_rank) return Kinship::Replicas;
    }
    if (a.gradient != 0 && a.gradient == b.gradient) return Kinship::Replicas;
    if (a.values != b.values) return Kinship::None;
    const bool routes = std::ranges::any_of(ranks_[a.rank].groups, &ModelGroup::routes);
    // Shards, experts and stages that are all drawn from one seed look like replicas.
    if (a.model == b.model) return routes || share_work(a, b, false) ? Kinship::Unsure : Kinship::Replicas;
    if (!a.is_constant || (a.surroundings == b.surroundings && !routes)) return Kinship::Replicas;
    return a.is_usual_norm && !routes && share_work(a, b, false) ? Kinship::Replicas : Kinship::None;
  }

  /// The first snapshot at which the weights differ by more than rounding, or -1.
  int parting(const Copy& a, const Copy& b) const {
    bool gradients_differ = false;
    bool gradients_are_identical = true;
    for (int snapshot = 0; snapshot <= result_.steps; ++snapshot) {
      const Tensor& ours = at(a, snapshot).weights[a.tensor];
      const Tensor& theirs = at(b, snapshot).weights[b.tensor];
      if (!ours.defined() || !theirs.defined() || !(ours.shape() == theirs.shape())) return -1;
      // An optimiser can magnify the rounding of a gradient into a whole update.
      if ((gradients_differ || gradients_are_identical) && !are_identical(ours, theirs)) {
        const Numbers values = numbers_of(ours);
        if (distance(values, numbers_of(theirs)) > facts_of(a).epsilon * norm(values)) return snapshot;
      }
      const Tensor& our_gradient = at(a, snapshot).gradients[a.tensor];
      const Tensor& their_gradient = at(b, snapshot).gradients[b.tensor];
      if (are_identical(our_gradient, their_gradient)) continue;
      gradients_are_identical = false;
      gradients_differ = gradients_differ || !our_gradient.defined() || !their_gradient.defined() ||
                         distance(numbers_of(our_gradient), numbers_of(their_gradient)) >
                             std::sqrt(epsilon_) * norm(numbers_of(our_gradient)) + noise_in(at(a, snapshot));
    }
    return -1;
  }

  double noise_in(const Snapshot& snapshot) const {
    const auto [known, is_new] = noise_.try_emplace(&snapshot, 0);
    for (const Tensor& gradient : is_new ? snapshot.gradients : Tensors()) {
      if (gradient.defined()) {
        // The hypot of doubles would raise the oldest glibc that the wheel runs on to 2.35.
        const long double rounding = epsilon(DType::Float32) * norm(numbers_of(gradient));
        known->second = static_cast<double>(std::hypot(known->second, rounding));
      }
    }
    return known->second;
  }

  /// With the earlier copy that is surest to be its replica. Says whether there is one.
  bool compare(std::span<const Copy> earlier, const Copy& copy) {
    const Copy& kin = *std::ranges::max_element(earlier, {}, [&](const Copy& other) { return kinship(other, copy); });
    const Kinship how = kinship(kin, copy);
    if (how == Kinship::None) return false;
    result_.checks += result_.steps + 1;
    const int snapshot = parting(kin, copy);
    if (snapshot < 0) return true;
    const TrainedTensor& tensor = facts_of(copy);
    const std::string ranks = fmt::format("ranks {} and {}", kin.rank, copy.rank);
    if (how == Kinship::Unsure) {
      if (!unsure_) {
        unsure_ = {WarningKind::WeakCheck,
                   fmt::format("{}: it starts equal on {} and then differs; with no reference, replicas that have "
                               "parted cannot be told from shards that were drawn alike",
                               tensor.name(), ranks),
                   tensor.name(), tensor.source};
      }
      return false;
    }
    const std::pair order(snapshot, -tensor.forward_place);
    if (first_ && first_->first <= order) return true;
    if (snapshot == 0) {
      first_ = {order, unequal_start(tensor, kin.rank, copy.rank)};
      return true;
    }
    const bool had_equal_gradients =
        are_identical(at(kin, snapshot - 1).gradients[kin.tensor], at(copy, snapshot - 1).gradients[copy.tensor]);
    first_ = {order,
              {FailureKind::ReplicaMismatch, tensor.name(),
               fmt::format("{} starts equal on {}, and differs after step {}\n{}", tensor.name(), ranks, snapshot,
                           had_equal_gradients
                               ? "the ranks update it in different ways, or its update does not reach both"
                               : "their gradients differ: an all-reduce over them is missing, or each scales its own"),
               tensor.source}};
    return true;
  }

  std::span<const TrainingRecord> ranks_;
  double epsilon_;
  std::map<std::string, size_t> numbers_;
  std::vector<std::vector<Copy>> by_name_;
  mutable std::map<const Snapshot*, double> noise_;
  ScenarioResult result_;
  /// By the step, and then the backward's order.
  std::optional<std::pair<std::pair<int, int>, Failure>> first_;
  std::optional<Warning> unsure_;
};

}  // namespace

int steps_of_all(std::span<const TrainingRecord> ranks) {
  int steps = INT_MAX;
  for (const TrainingRecord& rank : ranks) steps = rank.steps() > 0 ? std::min(steps, rank.steps()) : steps;
  return steps == INT_MAX ? 0 : steps;
}

std::optional<Warning> uneven_steps(std::span<const TrainingRecord> ranks, int reference_steps) {
  const TrainingRecord& longest = *std::ranges::max_element(ranks, {}, &TrainingRecord::steps);
  const int compared = std::min(steps_of_all(ranks), reference_steps);
  if (compared >= longest.steps()) return std::nullopt;
  return Warning{
      WarningKind::WeakCheck,
      fmt::format("rank {} takes {} steps, but {} only {}, so the rest were not compared", &longest - ranks.data(),
                  longest.steps(), compared == reference_steps ? "one process" : "another", compared),
      "step", longest.snapshots[compared].update};
}

Failure unequal_start(const TrainedTensor& tensor, int rank, int other) {
  return {FailureKind::ReplicaMismatch, tensor.name(),
          fmt::format("{} should be equal on ranks {} and {}, and differs from the start\n"
                      "draw it from one seed on both, or broadcast it",
                      tensor.name(), rank, other),
          tensor.source};
}

ScenarioResult check_replicas(std::span<const TrainingRecord> ranks, double epsilon) {
  return ReplicaCheck(ranks, epsilon).run();
}

}  // namespace shardsim::internal::training
