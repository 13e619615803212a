#pragma once

#include <optional>
#include <vector>

#include "sim/judges/rules/validator.hpp"
#include "sim/model/findings.hpp"

namespace shardsim::internal {

/// What a user asks about one call, however it was written down. `check_rule_entry` answers it.
struct RuleEntry {
  struct Statement {
    /// From `Validator::checked`.
    Rule rule;
    /// The exact verdict; empty for a claim, which must hold under `assume`.
    std::optional<rules::Verdict> expected;
    SourceLine source;
  };

  rules::Validator validator;
  /// With none, every rule is decided and those that hold are listed.
  std::vector<Statement> statements;
  Condition assume = Condition::Always;
  /// The Partials over which the statements must name every rule that always holds.
  std::optional<std::vector<Reduction>> complete;
  bool special_values = false;
  SourceLine source;
};

}  // namespace shardsim::internal
