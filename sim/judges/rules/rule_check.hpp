#pragma once

#include "sim/judges/rules/validator.hpp"
#include "sim/model/results.hpp"
#include "sim/model/rule_entry.hpp"

namespace shardsim::internal {

struct RuleSettings {
  uint64_t seed = 0;
  /// Gives every verdict below "always" a counterexample, and not only a refuted claim.
  bool all_counterexamples = false;
  /// Also tries NaN, infinities and extreme integers.
  bool special_values = false;
  /// Where the op is run in each trial; null for the host.
  Device* device = nullptr;
  /// Explains every counterexample, and lists what discovery refutes too, unless that is too much to draw.
  bool pictures = false;
  /// Makes a failure of a claim that is only tested.
  bool require_proof = false;
};

/// The validator and the prover as a scenario sees them: one entry of "rules" in, its verdicts and failures out.
class RuleCheck {
 public:
  /// Throws InputError for an op that runs at no size, a rule that does not fit it, and a sweep past the limit.
  explicit RuleCheck(RuleEntry entry);

  /// Depends on nothing but the entry and the settings, so entries may be checked on any threads or processes.
  RuleOutcome run(const RuleSettings& settings) const;

 private:
  RuleEntry entry_;
  rules::Validator validator_;
};

}  // namespace shardsim::internal
