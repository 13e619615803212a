#include "sim/judges/training/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "core/base/random.hpp"
#include "core/base/text.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/training/replicas.hpp"

namespace shardsim::internal::training {
namespace {

constexpr double roundings_in_shake = 64;
/// A half type would otherwise be shaken out of recognition.
constexpr double largest_shake = 0x1p-7;

}  // namespace

Comparison::Comparison(std::span<const TrainingRecord> ranks, const TrainingRecord& probe,
                       std::vector<std::vector<int>> groups, double epsilon)
    : ranks_(ranks),
      groups_(std::move(groups)),
      epsilon_(epsilon),
      model_(probe),
      layouts_(find_layouts(ranks, model_)),
      holdings_(ranks, layouts_.by_rank),
      targets_(model_.targets()),
      steps_(steps_of_all(ranks)) {
  std::ranges::reverse(targets_);
  std::ranges::stable_sort(targets_, std::greater(), [&](int target) { return model_[target].forward_place; });
}

Verdict Comparison::judge_start() const {
  Verdict verdict;
  if (layouts_.failure) verdict.result.failures.push_back(*layouts_.failure);
  verdict.obstacle = layouts_.obstacle;
  if (layouts_.failure || !layouts_.obstacle.empty()) return verdict;
  for (const int target : model_.targets()) {
    const Pieces pieces = holdings_.weights(target, 0);
    if (pieces.empty()) continue;
    if (std::optional<Failure> failure = model_[target].is_from_file ? unloaded(target, pieces) : std::nullopt) {
      verdict.result.failures.push_back(std::move(*failure));
      break;
    }
    const double rounding = std::ranges::max(pieces, {}, &Piece::epsilon).epsilon;
    const double size = norm(first_of(pieces, Numbers(count_of(target))));
    const std::vector<int> pair = unequal_replicas(pieces, count_of(target), rounding * size);
    if (pair.empty()) continue;
    const TrainedTensor& tensor = model_[target];
    if (std::ranges::count(layouts_.guessed, tensor.name()) == 0) {
      verdict.result.failures.push_back(unequal_start(tensor, pair[0], pair[1]));
    } else {
      verdict.obstacle = fmt::format(
          "the ranks start from other weights than one process does, and it is not known "
          "which part of {} each holds; start both runs from the same weights",
          tensor.name());
    }
    break;
  }
  return verdict;
}

std::optional<Failure> Comparison::unloaded(int target, const Pieces& weights) const {
  const Numbers stored = numbers_of(model_.weights()[target]);
  std::set<int> ranks;
  for (const Piece& piece : weights) {
    const auto [got, wanted] = side_by_side(piece, stored);
    if (distance(got, wanted) > std::max(piece.epsilon, model_[target].epsilon) * norm(wanted))
      ranks.insert(piece.rank);
  }
  if (ranks.empty()) return std::nullopt;
  const std::string& name = model_[target].name();
  return Failure{FailureKind::ValueMismatch, name,
                 fmt::format("{} starts from a file's values in one process, and from others on {}\n"
                             "the checkpoint is not loaded there, or is overwritten afterwards",
                             name, describe_ranks({ranks.begin(), ranks.end()})),
                 model_[target].source};
}

bool Comparison::is_pending(const Pieces& gradients, int target, int step) const {
  const auto communicates = [&](const Piece& piece) { return ranks_[piece.rank].snapshots[step].communicates_in_step; };
  if (std::ranges::none_of(gradients, communicates)) return false;
  const double size = norm(first_of(gradients, Numbers(count_of(target))));
  return !unequal_replicas(gradients, count_of(target), std::sqrt(epsilon_) * size).empty();
}

double Comparison::pending_scale(int target) const {
  const Holdings reference({&model_.record(), 1}, {&model_.locations(), 1});
  const Numbers zeros(count_of(target));
  const double scale =
      best_factor(first_of(reference.gradients(target, 0), zeros), mean_of(holdings_.gradients(target, 0), zeros));
  return layouts_.weights_differ ? 1 : std::clamp(std::round(scale), 1.0, static_cast<double>(ranks_.size()));
}

Tensors Comparison::spread(const std::vector<Numbers>& by_target) const {
  Tensors tensors(model_.weights().size());
  for (size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    const Location& location = model_.locations()[tensor];
    if (std::ranges::all_of(location, [&](const Stretch& one) { return by_target[one.target].empty(); })) continue;
    const Tensor& like = model_.weights()[tensor];
    const Tensor values = contiguous(full(like.shape(), NAN, DType::Float64, serial_host()));
    for_each_element(location, [&](const Stretch& stretch, int64_t local, int64_t position) {
      if (!by_target[stretch.target].empty()) values.data<double>()[local] = by_target[stretch.target][position];
    });
    tensors[tensor] = cast(values, like.dtype());
  }
  return tensors;
}

Feed Comparison::feed(int shake) const {
  const double amount = shake * std::min(largest_shake, roundings_in_shake * epsilon_);
  Random random(0);
  const auto shaken = [&](Numbers values, double least_size) {
    for (double& value : values) value += amount * (2 * random.uniform() - 1) * (std::abs(value) + least_size);
    return values;
  };
  Feed feed{.loss_scale = 1 + amount};
  std::vector<Numbers> values(model_.weights().size());
  for (const int target : targets_) {
    const Numbers own = numbers_of(model_.weights()[target]);
    values[target] = shaken(first_of(holdings_.weights(target, 0), own), 0);
    if (values[target] == own) values[target].clear();
  }
  feed.weights = spread(values);
  for (int step = 0; step < steps_; ++step) {
    for (const int target : targets_) {
      const Pieces pieces = holdings_.gradients(target, step);
      const Numbers unknown(pieces.empty() ? 0 : count_of(target), NAN);
      if (is_pending(pieces, target, step)) {
        // The ranks add these up in their own order, so a small sum is no more precise than a large one.
        const double typical = norm(first_of(pieces, unknown)) / std::sqrt(count_of(target));
        values[target] = shaken(mean_of(pieces, unknown, pending_scale(target)), typical);
      } else {
        values[target] = shaken(first_of(pieces, unknown), 0);
      }
    }
    feed.gradients.push_back(spread(values));
  }
  return feed;
}

std::pair<Numbers, Numbers> Comparison::first_gradients(const TrainingRecord& reference) const {
  const Holdings own({&reference, 1}, {&model_.locations(), 1});
  std::pair<Numbers, Numbers> all;
  for (const int target : targets_) {
    const Numbers wanted = first_of(own.gradients(target, 0), Numbers(count_of(target)));
    const Pieces pieces = holdings_.gradients(target, 0);
    const Numbers got = is_pending(pieces, target, 0) ? mean_of(pieces, wanted, pending_scale(target))
                                                      : farthest_of(pieces, wanted, 1, wanted);
    all.first.insert(all.first.end(), got.begin(), got.end());
    all.second.insert(all.second.end(), wanted.begin(), wanted.end());
  }
  return all;
}

bool Comparison::judge_scale(const TrainingRecord& reference, ScenarioResult& result) const {
  constexpr double precision = 1e-3;
  if (layouts_.failure || !layouts_.obstacle.empty()) return false;
  const auto [got, wanted] = first_gradients(reference);
  // What is added to the gradients afterwards, such as noise, is all that is left of them.
  if (norm(wanted) > precision * norm(first_gradients(model_.record()).second)) return false;
  const double factor = best_factor(got, wanted);
  if (!(distance(got, wanted, factor) < precision * norm(got))) return false;
  if (std::abs(factor - 1) <= precision) return true;
  const TrainingRecord& last = *std::ranges::find_if(ranks_ | std::views::reverse, &TrainingRecord::steps);
  result.failures.push_back(
      {FailureKind::GradientMismatch, model_[targets_.front()].name(),
       fmt::format("before clipping, every gradient is {}\nclipping hides that until one run's norm is under its limit",
                   describe_factor(factor, groups_, 0)),
       last.snapshots[0].backward});
  return true;
}

double Comparison::overall_error(const TrainingRecord& reference) const {
  const auto [got, wanted] = first_gradients(reference);
  const double error = distance(got, wanted);
  return error == 0 ? 0 : error / norm(wanted);
}

}  // namespace shardsim::internal::training
