// Compares gradients and weights step by step, and stops at the first step in which any departs.
#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <set>

#include "core/base/text.hpp"
#include "sim/judges/training/batches.hpp"
#include "sim/judges/training/comparison.hpp"
#include "sim/judges/training/forward_pass.hpp"
#include "sim/judges/training/replicas.hpp"

namespace shardsim::internal::training {
namespace {

/// An error may be so many times what shaking the reference does to it.
constexpr double margin_over_shake = 4;
/// That comes to at least so many roundings, so a smaller error needs no shaken run.
constexpr double roundings_unmeasured = 256;
/// Beside the model's typical gradient, one of so few roundings is zero.
constexpr double roundings_in_zero = 32;

}  // namespace

class Comparison::Judging {
 public:
  Judging(const Comparison& comparison, const TrainingRecord& reference, std::span<const TrainingRecord> shaken)
      : of_(comparison),
        model_(comparison.model_),
        reference_(reference),
        own_({&reference, 1}, {&model_.locations(), 1}),
        steps_(std::min(comparison.steps_, reference.steps())) {
    for (const TrainingRecord& run : shaken) {
      shaken_.emplace_back(std::span(&run, 1), std::span(&model_.locations(), 1));
      steps_ = std::min(steps_, run.steps());
    }
    summary_.gradient_error = summary_.weight_error = 0;
  }

  Verdict run() && {
    for (int step = 0; step < steps_ && !is_over(); ++step) {
      verdict_.result.steps = step + 1;
      judge_gradients(step);
      if (!is_over()) judge_weights(step + 1);
    }
    if (!is_over() && uneven_steps(of_.ranks_, INT_MAX)) judge_last_weights();
    const bool is_unsure = !of_.layouts_.guessed.empty() || !of_.layouts_.unplaced.empty();
    if (is_over() && !verdict_.has_doubt && of_.layouts_.weights_differ && is_unsure) {
      verdict_.obstacle = fmt::format(
          "the ranks start from other weights than one process does, so the layout of {} had to be guessed, and the "
          "guess may be why {}; start both runs from the same weights",
          some_of(of_.layouts_.guessed.empty() ? of_.layouts_.unplaced : of_.layouts_.guessed),
          verdict_.result.failures[0].at + " departs");
    }
    summarise();
    verdict_.result.training = std::move(summary_);
    return std::move(verdict_);
  }

  ScenarioResult run_on_updates(double slack) && {
    update_slack_ = slack;
    for (int step = 0; step < steps_ && !is_over(); ++step) {
      // The rounding of a sum that an optimiser makes itself is not in what the reference is given.
      const auto is_pending = [&](int target) {
        return of_.is_pending(of_.holdings_.gradients(target, step), target, step);
      };
      if (std::ranges::any_of(of_.targets_, is_pending)) break;
      judge_weights(step + 1);
    }
    return std::move(verdict_.result);
  }

 private:
  bool is_over() const { return !verdict_.result.failures.empty(); }
  Numbers zeros(int target) const { return Numbers(of_.count_of(target)); }
  double unmeasured() const { return std::min(roundings_unmeasured * of_.epsilon_, 0.05); }
  const Snapshot& on_first_rank(int step) const {
    return std::ranges::find_if(of_.ranks_, [](const auto& rank) { return rank.steps() > 0; })->snapshots[step];
  }

  void fail(Failure failure, int step) {
    failure.message.insert(std::min(failure.message.find('\n'), failure.message.size()),
                           fmt::format(" in step {}", step));
    verdict_.result.failures.push_back(std::move(failure));
    verdict_.has_doubt = shaken_.empty();
  }

  Gradient gradient_of(int target, int step) {
    Gradient gradient{target, of_.holdings_.gradients(target, step),
                      first_of(own_.gradients(target, step), zeros(target))};
    const Numbers& wanted = gradient.wanted;
    // What no rank is seen to hold may be in a tensor that was not placed.
    const Numbers base = of_.layouts_.unplaced.empty() || gradient.pieces.empty() ? zeros(target) : wanted;
    const bool is_pending = of_.is_pending(gradient.pieces, target, step);
    has_pending_ = has_pending_ || is_pending;
    gradient.size = norm(wanted);
    gradient.error = distance(is_pending ? mean_of(gradient.pieces, base, of_.pending_scale(target))
                                         : farthest_of(gradient.pieces, wanted, 1, base),
                              wanted);
    gradient.allowed = unmeasured() * gradient.size;
    for (const Holdings& run : shaken_) {
      const double moved = distance(first_of(run.gradients(target, step), zeros(target)), wanted);
      if (std::isfinite(moved)) gradient.allowed = std::max(gradient.allowed, margin_over_shake * moved);
    }
    return gradient;
  }

  void judge_gradients(int step) {
    std::vector<Gradient> gradients;
    double squares = 0;
    double count = 0;
    for (const int target : of_.targets_) {
      const bool is_held = !of_.holdings_.gradients(target, step).empty();
      if (!is_held && (own_.gradients(target, step).empty() || !of_.layouts_.unplaced.empty())) continue;
      gradients.push_back(gradient_of(target, step));
      squares += std::pow(gradients.back().size, 2);
      count += static_cast<double>(of_.count_of(target));
    }
    for (Gradient& gradient : gradients) {
      const double typical = std::sqrt(squares / count * static_cast<double>(gradient.wanted.size()));
      const double zero = roundings_in_zero * epsilon(DType::Float32) * typical;
      const bool is_unclear = gradient.error > 0.01 * gradient.size;
      gradient.is_noise = (gradient.size <= zero && gradient.error <= zero && (is_unclear || gradient.size == 0)) ||
                          (is_unclear && !gradient.departs() && gradient.size < 1e-3 * typical);
      ++verdict_.result.checks;
      if (gradient.is_noise || gradient.departs()) continue;
      compared_.insert(gradient.target);
      summary_.gradient_error = std::max(summary_.gradient_error, gradient.error / gradient.size);
      if (is_unclear) blurred_.insert(gradient.target);
    }
    for (const Gradient& gradient : gradients) {
      if (std::ranges::any_of(gradient.wanted, [](double value) { return !std::isfinite(value); }))
        not_finite_.insert(gradient.target);
      if (gradient.is_noise) zero_.insert(gradient.target);
    }
    verdict_.departures = std::ranges::count_if(gradients, &Gradient::departs);
    const bool departs = verdict_.departures > 0;
    if (!departs && step > 0) return;
    const ForwardPass forward =
        compare_forward(of_.ranks_, of_.layouts_.by_rank, model_, reference_.snapshots[step], step);
    summary_.tree = forward.modules;
    for (const Gradient& gradient : gradients) {
      summary_.tree.push_back({model_[gradient.target].name(), "",
                               gradient.is_noise ? -1 : gradient.error / gradient.size, gradient.departs()});
    }
    if (departs) fail(explain(gradients, forward, step), step + 1);
  }

  Failure explain(const std::vector<Gradient>& gradients, const ForwardPass& forward, int step) {
    Failure failure = explain_gradients(gradients, model_, on_first_rank(step).backward, of_.groups_);
    if (forward.agrees) {
      failure.message += "\nthe model's output agrees";
      return failure;
    }
    const BatchDifference batches = compare_batches(of_.ranks_, reference_.snapshots[step], step);
    if (!batches.description.empty() || (forward.input_departs && !batches.are_lined_up)) {
      verdict_.samples_differ = true;
      verdict_.has_foreign_samples = batches.has_foreign_rows || batches.description.empty();
      const std::vector<ModuleTrace>& modules = reference_.snapshots[step].modules;
      const std::string first = modules.front().name.empty() ? modules.front().type : modules.front().name;
      return {FailureKind::ValueMismatch, first,
              fmt::format("the input of {} has other samples on the ranks than in one process{}", first,
                          batches.description),
              modules.back().source};
    }
    verdict_.forward_departs = forward.departure.has_value();
    if (!forward.departure) return failure;
    Failure departure = *forward.departure;
    departure.message += fmt::format("\n{} of {} gradients depart with it", verdict_.departures, gradients.size());
    return departure;
  }

  void judge_weights(int snapshot) {
    std::vector<Failure> failures;
    for (const int target : model_.targets()) {
      const Pieces pieces = of_.holdings_.weights(target, snapshot);
      if (pieces.empty() || own_.weights(target, snapshot).empty()) continue;
      ++verdict_.result.checks;
      placed_.insert(target);
      const Numbers start = first_of(own_.weights(target, 0), zeros(target));
      const Numbers wanted = first_of(own_.weights(target, snapshot), start);
      const double rounding = std::ranges::max(pieces, {}, &Piece::epsilon).epsilon * norm(wanted) * snapshot;
      const double update = distance(wanted, start);
      double allowed = rounding + update_slack_ * update;
      for (const Holdings& run : shaken_) {
        Numbers moved = first_of(run.weights(target, snapshot), start);
        const Numbers from = first_of(run.weights(target, 0), start);
        for (size_t i = 0; i < moved.size(); ++i) moved[i] += start[i] - from[i];
        const double gap = distance(moved, wanted);
        if (std::isfinite(gap)) allowed = std::max(allowed, rounding + margin_over_shake * gap);
      }
      const double error = distance(farthest_of(pieces, wanted, 1, wanted), wanted);
      if (error > allowed) {
        failures.push_back(explain_weights(target, pieces, start, wanted, allowed));
      } else if (error > 0 && !zero_.contains(target)) {
        summary_.weight_error = std::max(summary_.weight_error, error / norm(wanted));
      }
    }
    if (failures.empty()) return;
    std::vector<std::string> others;
    for (const Failure& failure : std::span(failures).subspan(1)) others.push_back(failure.at);
    failures[0].message += "\nthe gradients were right" + (others.empty() ? "" : "; also off are " + some_of(others));
    failures[0].source = on_first_rank(snapshot - 1).update;
    fail(std::move(failures[0]), snapshot);
  }

  /// For ranks that take unequal numbers of steps.
  void judge_last_weights() {
    // Such as by the broadcast with which Join ends.
    const auto is_changed = [](const TrainingRecord& rank) {
      return rank.steps() > 0 && rank.snapshots.back().is_changed_afterwards;
    };
    if (std::ranges::any_of(of_.ranks_, is_changed)) return;
    for (const int target : model_.targets()) {
      const Pieces pieces = of_.holdings_.last_weights(target);
      const double rounding = unmeasured() * norm(first_of(pieces, zeros(target)));
      const std::vector<int> pair = unequal_replicas(pieces, of_.count_of(target), rounding);
      if (pair.empty()) continue;
      const std::string& name = model_[target].name();
      return verdict_.result.failures.push_back(
          {FailureKind::ReplicaMismatch, name,
           fmt::format("{} ends up unequal on ranks {} and {}\nthey take {} and {} optimiser steps", name, pair[0],
                       pair[1], of_.ranks_[pair[0]].steps(), of_.ranks_[pair[1]].steps()),
           on_first_rank(0).update});
    }
  }

  Failure explain_weights(int target, const Pieces& pieces, const Numbers& start, const Numbers& wanted,
                          double allowed) const {
    const std::string& name = model_[target].name();
    std::set<int> wrong;
    bool is_stale = true;
    bool has_right_copy = false;
    for (const Piece& piece : pieces) {
      const auto [got, right] = side_by_side(piece, wanted);
      const bool is_wrong = distance(got, right) > allowed / static_cast<double>(pieces.size());
      if (is_wrong) wrong.insert(piece.rank);
      is_stale = is_stale && (!is_wrong || got == side_by_side(piece, start).second);
      has_right_copy = has_right_copy || !is_wrong;
    }
    Numbers made = farthest_of(pieces, wanted, 1, wanted);
    Numbers due = wanted;
    for (size_t i = 0; i < due.size(); ++i) {
      made[i] -= start[i];
      due[i] -= start[i];
    }
    const double factor = best_factor(made, due);
    const bool differ = !unequal_replicas(pieces, of_.count_of(target), allowed).empty();
    std::string cause =
        "the optimiser's settings or state differ, or its update needs the whole tensor and has a shard";
    if (differ && has_right_copy)
      cause = "other copies are right, so this one's learning rate or optimiser state differs, or it is sent wrongly";
    if (distance(made, due, factor) < 0.01 * norm(made))
      cause = fmt::format("it has moved {:.4g} times as far as it should, as with another learning rate", factor);
    if (is_stale) cause = "it has not changed there: the update is not made, or is never sent";
    return {differ ? FailureKind::ReplicaMismatch : FailureKind::ValueMismatch,
            name,
            fmt::format("{} is updated wrongly on {}\n{}", name, describe_ranks({wrong.begin(), wrong.end()}), cause),
            {}};
  }

  std::vector<std::string> names_of(const std::set<int>& targets) const {
    std::vector<std::string> names;
    names.reserve(targets.size());
    for (const int target : targets) names.push_back(model_[target].name());
    return names;
  }

  void warn(WarningKind kind, const std::vector<std::string>& names, std::string_view reason) {
    if (names.empty() || is_over()) return;
    const int target = model_.named(names[0]);
    verdict_.result.warnings.push_back({kind, fmt::format("{}: {}", some_of(names), reason), names[0],
                                        target >= 0 ? model_[target].source : on_first_rank(0).update});
  }

  void summarise() {
    const Layouts& layouts = of_.layouts_;
    std::set<int> unused;
    for (const int target : model_.targets()) {
      if (!placed_.contains(target) && !compared_.contains(target)) unused.insert(target);
    }
    std::erase_if(zero_, [&](int target) { return compared_.contains(target); });
    summary_.parameters = static_cast<int>(model_.targets().size());
    summary_.parameters_compared = summary_.parameters - static_cast<int>(unused.size());
    if (layouts.weights_differ)
      summary_.notes.emplace_back("the runs start from other weights, so the one-process run was given the ranks'");
    if (is_over()) return;
    if (!unused.empty()) summary_.not_compared.push_back(some_of(names_of(unused)) + ", which no rank is seen to use");
    if (!zero_.empty())
      summary_.notes.push_back("the gradient is zero in both runs, within rounding, for " + some_of(names_of(zero_)));
    if (has_pending_)
      summary_.notes.emplace_back("an optimiser reduces gradients itself, so their scale is judged only by its update");
    warn(WarningKind::WeakCheck, layouts.unplaced, "not all found in the one-process run, and so not all compared");
    warn(WarningKind::ShardsAlike, layouts.alike,
         "every shard starts with the same values, as when all ranks draw theirs from one seed");
    warn(WarningKind::WeakCheck, layouts.alike, "shards that are alike could change places unseen");
    warn(WarningKind::WeakCheck, names_of(blurred_),
         "the gradient is off by over 1%, but rounding alone can move it as far");
    warn(WarningKind::WeakCheck, names_of(not_finite_), "the gradient is not finite in either run");
    if (compared_.empty())
      warn(WarningKind::WeakCheck, names_of(zero_),
           "every gradient is zero in both runs, so no fault could have shown");
    if (const std::optional<Warning> uneven = uneven_steps(of_.ranks_, steps_ < of_.steps_ ? steps_ : INT_MAX))
      verdict_.result.warnings.push_back(*uneven);
    if (compared_.empty() && zero_.empty()) verdict_.obstacle = "no optimiser had a gradient to compare";
  }

  const Comparison& of_;
  const ReferenceModel& model_;
  const TrainingRecord& reference_;
  Holdings own_;
  std::vector<Holdings> shaken_;
  int steps_;
  Verdict verdict_;
  TrainingSummary summary_;
  /// Targets, by what became of their gradients in some step, and those whose weights were compared.
  std::set<int> compared_, zero_, blurred_, not_finite_, placed_;
  bool has_pending_ = false;
  double update_slack_ = unmeasured();
};

Verdict Comparison::judge(const TrainingRecord& reference, std::span<const TrainingRecord> shaken) const {
  return Judging(*this, reference, shaken).run();
}

ScenarioResult Comparison::judge_updates(const TrainingRecord& reference, double slack) const {
  return Judging(*this, reference, {}).run_on_updates(slack);
}

}  // namespace shardsim::internal::training
