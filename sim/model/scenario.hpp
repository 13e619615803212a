#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sim/model/moves.hpp"
#include "sim/model/rule_entry.hpp"

namespace shardsim::internal {

/// The groups that a derived mesh should have along one dimension.
struct ExpectedGroups {
  std::string mesh_name;
  Mesh mesh;
  int dim;
  std::vector<std::vector<int>> groups;
  SourceLine source;
};

/// How a scenario says that it will fail, and what it will be warned of.
struct ExpectedOutcome {
  /// The first failure is to be of any of these; empty if the scenario should pass.
  std::vector<FailureKind> failure_kinds;
  std::optional<std::string> failure_at;
  SourceLine failure_source;
  std::vector<WarningKind> warnings;
  SourceLine warnings_source;
};

struct Scenario {
  std::string name;
  SourceLine source;
  uint64_t seed = 0;
  bool shapes_only = false;
  bool strict = false;
  std::vector<ExpectedGroups> groups;
  std::vector<RuleEntry> rules;
  std::vector<MoveEntry> moves;
  std::optional<Program> program;
  ExpectedOutcome expected;
};

}  // namespace shardsim::internal
