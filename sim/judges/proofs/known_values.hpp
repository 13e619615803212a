#pragma once

#include <map>

#include "core/lower/op_gradient.hpp"
#include "core/proof/element_bounds.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// What can be told of a program's values with no data: that labels keep to their range, or that norms are not
/// negative. It keeps where each value came from, and works that out only on request.
class KnownValues {
 public:
  struct Bounds {
    /// Inclusive, and of the whole value.
    double low = -HUGE_VAL;
    double high = HUGE_VAL;
    /// Whether they hold of each piece of a Partial too.
    bool holds_of_pieces = false;
  };

  /// Only an integer's declared values count: a float's stand for any others.
  void loaded(const Value& value, const Fill& fill);
  void computed(const Recorded& call, bool rule_was_forced);
  void moved(const Value& from, const Value& to) { sources_.emplace(to, from); }

  /// It looks a few steps back.
  Bounds of(const Value& value, int depth = 0);

 private:
  struct Call {
    Recorded recorded;
    /// Whether the ranks ran the op itself, and no decomposition of it.
    bool ran_as_written;
  };

  Bounds of_result(const Value& value, const Call& call, int depth);

  std::map<Value, Bounds> bounds_;
  std::map<Value, std::shared_ptr<const Call>> calls_;
  std::map<Value, Value> sources_;
};

}  // namespace shardsim::internal
