#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "sim/model/origin.hpp"
#include "sim/model/rule_problem.hpp"

namespace shardsim::internal {

/// The first three are in the order of Condition.
enum class Verdict : uint8_t { Always, Nonempty, Even, Invalid };
inline constexpr std::array<std::string_view, 4> verdict_names{"always", "nonempty", "even", "invalid"};
inline constexpr std::array<Condition, 3> every_condition{Condition::Always, Condition::Nonempty, Condition::Even};

inline std::string_view name_of(Verdict verdict) { return verdict_names[static_cast<size_t>(verdict)]; }

/// What a user asks about the rules of one call.
struct RuleEntry {
  struct Statement {
    Rule rule;
    /// The exact verdict; empty for a claim, which must hold under `assume`.
    std::optional<Verdict> expected;
    Origin origin;
  };
  struct Completeness {
    /// Over these, the statements must name every rule that always holds.
    std::vector<Reduction> partials;
    Origin origin;
  };

  rules::RuleProblem problem;
  /// With none, every rule is decided and those that hold are listed.
  std::vector<Statement> statements;
  Condition assume = Condition::Always;
  std::optional<Completeness> complete;
  bool special_values = false;
  Origin origin;
};

}  // namespace shardsim::internal
