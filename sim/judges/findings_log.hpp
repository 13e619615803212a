#pragma once

#include <algorithm>
#include <climits>
#include <set>
#include <string>
#include <vector>

#include "sim/judges/order/order_check.hpp"

namespace shardsim::internal {

/// What a run has found. Checks are made when their data is ready, which is not always in the program's order, so
/// each is numbered as it is set up and reported in that order.
class FindingsLog {
 public:
  /// Where in the program a check stands.
  struct Place {
    int step;
    int64_t order;

    friend auto operator<=>(const Place&, const Place&) = default;
  };

  Place next_place() { return {static_cast<int>(steps.size()) - 1, ++places_}; }
  static Place start_of(int step) { return {step, 0}; }

  /// After a fatal failure later values mean nothing, and what is found in them is dropped.
  void fail(Place place, FailureKind kind, std::string message, bool is_fatal, const std::string& at = {}) {
    const StepLabel& step = steps[place.step];
    if (step.iteration > 0) message += "\nin iteration " + std::to_string(step.iteration);
    failures_.emplace_back(place, Failure{kind, at.empty() ? step.at : at, std::move(message), step.source});
    if (is_fatal) fatal_ = std::min(fatal_, place);
  }
  /// For a failure that another run of the program found at the same place.
  void fail_unless_known(Place place, const Failure& failure) {
    const auto is_same = [&](const auto& known) { return known.first == place && known.second.at == failure.at; };
    if (std::ranges::none_of(failures_, is_same)) failures_.emplace_back(place, failure);
    if (failure.kind != FailureKind::Expectation) fatal_ = std::min(fatal_, place);
  }
  /// A failure that comes before all others, as it is found before any data moves.
  void fail_first(Failure failure) {
    failures_.emplace_back(start_of(-1), std::move(failure));
    fatal_ = start_of(-1);
  }
  /// One of each kind is enough.
  void warn(Warning warning) {
    if (std::ranges::count(warnings, warning.kind, &Warning::kind) == 0) warnings.push_back(std::move(warning));
  }

  /// Once for each line and name, however often it runs, and not for a check that has failed or means nothing.
  void warn_of_weak_check(Place place, std::string_view reason, const std::string& at = {}) {
    const StepLabel& step = steps[place.step];
    const std::string& name = at.empty() ? step.at : at;
    const auto is_here = [&](const auto& failure) { return failure.first == place; };
    if (is_moot(place) || std::ranges::any_of(failures_, is_here) ||
        !weak_lines_.emplace(step.source.line, name).second)
      return;
    warnings.push_back({WarningKind::WeakCheck, name + ": " + std::string(reason), name, step.source});
  }

  const std::vector<std::pair<Place, Failure>>& failures() const { return failures_; }
  bool is_moot(Place place) const { return place > fatal_; }
  bool has_fatal_failure() const { return fatal_ != never; }
  int first_fatal_step() const { return fatal_.step; }

  /// Hands over the failures so far.
  std::vector<Failure> take_failures() {
    std::ranges::stable_sort(failures_, {}, &std::pair<Place, Failure>::first);
    std::vector<Failure> failures;
    for (auto& [place, failure] : failures_) {
      if (!is_moot(place)) failures.push_back(std::move(failure));
    }
    failures_.clear();
    fatal_ = never;
    return failures;
  }

  std::vector<StepLabel> steps;
  std::vector<Warning> warnings;
  int64_t checks = 0;
  int64_t checks_not_run = 0;
  ForcedRuleCounts forced_rules;
  bool lacked_memory = false;

 private:
  static constexpr Place never{INT_MAX, 0};

  std::vector<std::pair<Place, Failure>> failures_;
  std::set<std::pair<int, std::string>> weak_lines_;
  int64_t places_ = 0;
  Place fatal_ = never;
};

}  // namespace shardsim::internal
