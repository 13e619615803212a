#pragma once

#include "core/proof/prover.hpp"
#include "sim/judges/rules/validator.hpp"

namespace shardsim::internal::rules {

/// Sets the prover beside the trials of one call. The trials give each verdict, and never see a formula.
class RuleProofs {
 public:
  /// `steered` is that of the validator's coverage. Both must outlive it.
  RuleProofs(const Validator& validator, const SizeCases& steered, uint64_t seed);

  /// Sets `proved_under` in the decision of each rule, and tries further those that hold without a proof. Throws
  /// InternalError if a proved rule has a counterexample.
  void judge(std::span<const Rule> rules, std::span<Decision> decisions);

  std::string proof(const Rule& rule, Condition condition) { return prover_.proof(rule, condition); }
  /// For a rule that holds under `condition`, and is not proved under it.
  std::string why_unproved(const Rule& rule, const Decision& decision, Condition condition);

 private:
  void search(std::span<const Rule> rules, std::span<Decision> decisions);
  void check_soundness(const Rule& rule, const Witness& witness, Condition condition);

  const Validator& validator_;
  uint64_t seed_;
  proof::Prover prover_;
  /// Why no rule of this call can be proved; empty if some may be.
  std::string excuse_;
};

}  // namespace shardsim::internal::rules
