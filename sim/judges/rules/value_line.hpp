#pragma once

#include <memory>
#include <vector>

#include "core/tensor/host_device.hpp"
#include "sim/judges/rules/values.hpp"

// The search for values works along lines, so that each threshold is an equation in one unknown.
namespace shardsim::internal::rules {

/// The elements of every input.
using Point = std::vector<Numbers>;

/// The points `origin + t * direction`, each brought within its input's dtype and range. A bool is true where that is
/// positive. At other sizes than its own, the elements repeat or are cut short.
struct ValueLine {
  /// Ordinary values that the op accepts, to mix with the line's.
  std::shared_ptr<const Point> usual;
  Point origin;
  /// Empty for an input that stays at its origin.
  Point direction;
  /// Whether it moves only integers and bools, so that `t` is whole.
  bool is_discrete = false;
  /// Whether it moves one element, however many there are.
  bool is_lone = false;
};
using LinePtr = std::shared_ptr<const ValueLine>;

/// A point that trials should start from.
struct Lead {
  LinePtr line;
  double t = 0;
};

/// The nearest value that `input` can hold.
double fitted(const RuleInput& input, const SizeCase& size_case, double value);
Numbers values_on(const Lead& lead, const RuleProblem& problem, const SizeCase& size_case, size_t input);
Point point_on(const Lead& lead, const RuleProblem& problem, const SizeCase& size_case);
Tensors tensors_at(const RuleProblem& problem, const SizeCase& size_case, const Point& point,
                   Device* device = serial_host());

/// Small, distinct values of one of `usual_styles` kinds, which between them lie in most ops' domains.
inline constexpr int usual_styles = 3;
Point styled_point(const RuleProblem& problem, const SizeCase& size_case, int style);
/// The first of those that gives a result to compare.
Point usual_point(const RuleProblem& problem, const TrialOp& trial_op, const SizeCase& size_case);

/// Makes lines that leave what they do not move at `start`.
class LineMaker {
 public:
  LineMaker(const RuleProblem& problem, std::shared_ptr<const Point> usual, Point start)
      : problem_(problem), usual_(std::move(usual)), start_(std::move(start)) {}

  /// Every element of `input` is t. Of a bool, the first t are true.
  LinePtr level(size_t input) const;
  LinePtr all_level() const;
  /// Every input that has no range is t times its start.
  LinePtr scaled() const;
  /// In every input that is no bool, element i is i times t.
  LinePtr ramp() const;
  /// One element is t more than its start.
  LinePtr lone(size_t input, size_t element) const;

 private:
  ValueLine still() const { return {usual_, start_, Point(start_.size())}; }
  void make_level(ValueLine& line, size_t input) const;
  LinePtr finished(ValueLine line) const;

  const RuleProblem& problem_;
  std::shared_ptr<const Point> usual_;
  Point start_;
};

}  // namespace shardsim::internal::rules
