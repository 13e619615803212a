#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sim/input/json/node.hpp"
#include "sim/model/results.hpp"

namespace shardsim::internal {

/// A scenario's "expect_failure" and "expect_warnings".
class ExpectedOutcome {
 public:
  /// Throws InputError.
  explicit ExpectedOutcome(const Node& scenario);

  /// Sets aside the failures that were expected, and adds one for each expectation that is not met.
  void judge(ScenarioResult& result) const;

 private:
  struct Kinds {
    std::vector<std::string> names;
    SourceLine source;
  };

  void judge_failures(ScenarioResult& result) const;

  Kinds failure_;
  std::optional<std::string> failure_at_;
  Kinds warnings_;
};

}  // namespace shardsim::internal
