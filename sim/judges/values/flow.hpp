#pragma once

#include <set>

#include "sim/model/program.hpp"

namespace shardsim::internal {

/// Where a program's values come from and go, as far as its names tell. It does not tell ranks apart, so it may take a
/// value for compared that only some rank's namesake is.
class Flow {
 public:
  /// One that knows of no step.
  Flow() = default;
  explicit Flow(const Program& program);

  /// Whether it is a `from_local` whose result reaches no expectation of values.
  bool needs_twin(size_t position) const { return uncompared_.contains(position); }
  /// Whether it is a `from_local` whose result reaches the loss of an expected gradient.
  bool is_differentiated(size_t position) const { return differentiated_.contains(position); }
  /// Whether it is a backward, or the last op of some code, that reaches neither a `from_local` nor an expectation of
  /// values.
  bool is_dead_end(const Step& step) const { return dead_ends_.contains(step.written); }
  /// Whether just one side of its `equals` rests on some given data, or on a number that looks rounded. Those stand for
  /// values that they only come near, and no precision closes that gap.
  bool equals_recorded(size_t position) const { return recorded_.contains(position); }

 private:
  /// These three hold positions in the program's order.
  std::set<size_t> uncompared_;
  std::set<size_t> differentiated_;
  std::set<size_t> recorded_;
  std::set<size_t> dead_ends_;
};

}  // namespace shardsim::internal
