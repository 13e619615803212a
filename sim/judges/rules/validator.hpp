#pragma once

#include <array>
#include <map>
#include <span>
#include <vector>

#include "sim/judges/rules/coverage.hpp"
#include "sim/judges/rules/sweep.hpp"

namespace shardsim::internal::rules {

/// The Partials that discovery covers.
inline constexpr std::array discovered_partials{Reduction::Sum, Reduction::Avg, Reduction::Max, Reduction::Min};

/// Decides sharding rules for one call by running it. It knows nothing of JSON, and never reads an op's rules or its
/// formula. It is immutable, so any threads may use it at once if the op allows that.
class Validator {
 public:
  /// Refuses a problem past the limits, and an op that runs at no size or gives no finite result.
  explicit Validator(RuleProblem problem);

  const RuleProblem& problem() const { return problem_; }
  const TrialOp& trial_op() const { return trial_op_; }
  const SizeCases& size_cases() const { return size_cases_; }
  void run_on(Device* device) { trial_op_.run_on(device); }

  /// `rule`, with its dimensions counted from 0. Refuses one that fits the call at no size.
  Rule checked(Rule rule) const;
  /// Every rule over `R`, `S(d)` and `partials` that the dtypes allow. Refuses more than the limit.
  std::vector<Rule> candidates(std::span<const Reduction> partials) const;
  /// Refuses what `candidates` refuses, and makes none.
  void check_sweep(std::span<const Reduction> partials) const;

  /// Searches for the sizes and values that reach both sides of the edges inside the op.
  Coverage coverage() const { return cover_edges(problem_, trial_op_, size_cases_); }
  /// One decision for each of `rules`, which `checked` or `candidates` has given. `steered` is that of `coverage`.
  std::vector<Decision> decide(std::span<const Rule> rules, uint64_t seed, bool special_values = false,
                               const SizeCases& steered = {}) const;
  /// Adds trials at `cases` to the decisions of `rules`.
  void try_further(std::span<const SweptRule> rules, const SizeCases& cases, uint64_t seed) const;

 private:
  /// An output over all the sizes.
  struct OutputForm {
    int most_dims = 0;
    bool dims_vary = false;
    DType dtype = DType::Float32;
  };

  void survey_outputs();
  std::vector<std::vector<Placements>> choices(std::span<const Reduction> partials) const;
  SizeCases size_cases_for(size_t outputs, int64_t split_factor) const;

  RuleProblem problem_;
  TrialOp trial_op_;
  SizeCases size_cases_;
  /// By the number of outputs, which for `split` and `chunk` depends on the size.
  std::map<size_t, std::vector<OutputForm>> forms_;
  size_t usual_output_count_ = 0;
};

}  // namespace shardsim::internal::rules
