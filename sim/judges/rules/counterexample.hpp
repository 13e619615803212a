#pragma once

#include <map>
#include <optional>
#include <vector>

#include "sim/judges/rules/trial.hpp"
#include "sim/judges/rules/validator.hpp"

namespace shardsim::internal::rules {

/// A rule run once on concrete values, with all that came of it. Its tensors are contiguous, on the host.
struct Counterexample {
  Rule rule;
  std::shared_ptr<const SizeCase> size_case;
  /// What it was made from.
  std::vector<Pieces> pieces;
  Tensors inputs;
  std::vector<Placed> placed_inputs;
  Results outputs;
  /// For the ranks before any that was refused.
  std::vector<Results> local_outputs;
  /// The first output that is wrong, and how.
  int output = 0;
  Discrepancy discrepancy{};
  std::string refusal;
};

/// Makes the trials that broke rules small: fewer ranks, then smaller sizes, then simpler values.
class Shrinker {
 public:
  explicit Shrinker(const Validator& validator) : validator_(validator) {}

  /// `decision` must have been refuted under `condition`, and the result meets that condition too.
  Counterexample shrink(const Rule& rule, const Decision& decision, Condition condition);
  /// Keeps the mesh and sizes of `witness`, and makes only its values simpler.
  Counterexample simplify(const Rule& rule, const Witness& witness) const;

 private:
  const SizeCases& smallest_first(const Dims& mesh);

  const Validator& validator_;
  std::map<std::vector<int64_t>, SizeCases> plans_;
};

}  // namespace shardsim::internal::rules
