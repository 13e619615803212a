#pragma once

#include <map>
#include <span>
#include <vector>

#include "sim/judges/rules/edge_watch.hpp"

namespace shardsim::internal::rules {

/// How far from 1 the size of a `t` is: up to 2^20, up to 2^100, or 2^200.
enum class Tier : uint8_t { Near, Far, Farthest };
Tier tier_of(double t);

/// An op's edges along one line at one size. Every sample serves every site, so the root of an inner edge, such as that
/// of `abs(x - 7)`, brackets those of an outer one, such as `< 1e-9`.
class LineScan {
 public:
  LineScan(const RuleProblem& problem, EdgeWatch& watch, const SizeCase& size_case, LinePtr line)
      : problem_(problem), watch_(watch), size_case_(size_case), line_(std::move(line)) {}

  const LinePtr& line() const { return line_; }
  const std::map<double, Readings>& samples() const { return samples_; }

  /// Null where an integer wraps round, and once the watch is spent.
  const Readings* sample(double t);
  void sample_near();
  void sample_far();
  /// Solves for the edge between samples on its two sides. Gives values of t on it, and just to each side.
  std::vector<double> solve(size_t site);
  /// Follows a peak between samples, up for a positive `direction` and else down.
  void climb(size_t site, int direction);

 private:
  /// The margin of the element that is furthest in one direction, as a function of t.
  struct Margin {
    size_t site;
    int direction;
  };

  std::optional<Meeting> meeting_at(const Margin& margin, double t);
  void refine(const Margin& margin, double low, double high, std::vector<double>& found);
  void step_off(const Margin& margin, double root, double limit, std::vector<double>& found);
  double snapped(double t) const { return line_->is_discrete ? std::round(t) : t; }

  const RuleProblem& problem_;
  EdgeWatch& watch_;
  const SizeCase& size_case_;
  LinePtr line_;
  std::map<double, Readings> samples_;
};

}  // namespace shardsim::internal::rules
