#pragma once

#include <optional>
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
  bool needs_twin(const Step& step, std::optional<int> index) const { return uncompared_.contains({&step, index}); }
  /// Whether it is the last op of some code that reaches neither a `from_local` nor an expectation of values.
  bool is_dead_end(const Step& step) const { return dead_ends_.contains(&step); }
  /// Whether just one side of its `equals` rests on some given data, or on a number that looks rounded. Those stand for
  /// values that they only come near, and no precision closes that gap.
  bool equals_recorded(const Step& step, std::optional<int> index) const { return recorded_.contains({&step, index}); }

 private:
  using Taken = std::pair<const Step*, std::optional<int>>;

  std::set<Taken> uncompared_;
  std::set<const Step*> dead_ends_;
  std::set<Taken> recorded_;
};

}  // namespace shardsim::internal
