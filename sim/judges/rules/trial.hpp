#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sim/judges/rules/compare.hpp"
#include "sim/judges/rules/partial_pieces.hpp"

namespace shardsim::internal::rules {

/// One input: a tensor for each rank, or if their shapes are equal one batch of them, which is of 1 if all hold the
/// whole.
using Placed = Tensors;
inline Tensor held_by(const Placed& input, int rank) { return input.size() == 1 ? input[0].rows(rank) : input[rank]; }

/// Values for every input, and what one device makes of them.
class Trial {
 public:
  /// These are empty where one device refuses the values, or without `special` gives nothing to compare.
  static std::optional<Trial> draw(const RuleProblem& problem, const TrialOp& trial_op, const SizeCase& size_case,
                                   Draw draw, Special special = Special::None);
  static std::optional<Trial> of(const RuleProblem& problem, const TrialOp& trial_op, const SizeCase& size_case,
                                 std::vector<DrawnInput> values, uint64_t seed = 0, Special special = Special::None);

  const TrialOp& trial_op() const { return *trial_op_; }
  const SizeCase& size_case() const { return *size_case_; }
  const Tensors& inputs() const { return inputs_; }
  const Results& outputs() const { return outputs_; }
  /// The dtype in which the op gave `output`.
  DType output_dtype(int output) const { return output_dtypes_[output]; }
  /// How many terms are added up for one element of an output.
  int64_t terms() const;
  /// How far `output` may move with the order of the sums inside a composition.
  double sway(int output) const;

  /// Depends on the trial's seed and these arguments alone, so no rule's verdict depends on another rule.
  Pieces split(int input, const Placements& placements) const;
  /// `pieces` is not read unless the layout is a Partial.
  Placed place(int input, const ElementLayout& layout, const Pieces& pieces) const;

 private:
  Trial(const TrialOp& trial_op, const SizeCase& size_case, std::vector<DrawnInput> values, uint64_t seed)
      : trial_op_(&trial_op), size_case_(&size_case), values_(std::move(values)), seed_(seed) {}

  const TrialOp* trial_op_;
  const SizeCase* size_case_;
  std::vector<DrawnInput> values_;
  uint64_t seed_;
  Tensors inputs_;
  Results outputs_;
  std::vector<DType> output_dtypes_;
  /// Measured when a rule first breaks.
  mutable std::vector<double> sways_;
};

/// The op run on each rank alone. One run serves every placement of the outputs, unless the op is given its local
/// output shape.
class LocalRun {
 public:
  /// `first_output` is read only for an op that is given its local output shape. The arguments must outlive the run.
  LocalRun(const Trial& trial, std::span<const Placed* const> inputs, const ElementLayout& first_output);
  LocalRun(const LocalRun&) = delete;
  LocalRun& operator=(const LocalRun&) = delete;

  /// Empty if the ranks' results are `output` as `layout` places it, but for rounding.
  std::optional<Discrepancy> judge(int output, const ElementLayout& layout);

  /// For the ranks before any that was refused.
  const RankResults& results() const { return by_rank_; }
  const std::string& refusal() const { return refusal_; }

 private:
  /// What the tensors on the way to the results say about their rounding.
  struct Magnitudes {
    double largest = 0;
    /// The error that results of less than float64's precision bring in.
    double coarse_error = 0;
    bool is_at_end_of_range = false;
  };

  std::optional<Discrepancy> judge_but_for_rounding(int output, const ElementLayout& layout);
  bool has_overflowed(int output, const Discrepancy& discrepancy);
  /// False if the ranks must be run one by one, which also tells whose operands are refused.
  bool run_together();
  void run_one_by_one();
  int ranks_run() const { return results_.empty() ? 0 : by_rank_.count; }
  Tensors run_rank(int rank, const TrialOp::Tap& tap = {}) const;
  const Magnitudes& magnitudes();
  double sensitivity(int output) const;

  const Trial& trial_;
  std::span<const Placed* const> inputs_;
  /// Null unless the ranks' arguments differ from one device's.
  const ElementLayout* local_shapes_ = nullptr;
  /// Empty if the ranks just do what one device did.
  std::vector<Results> results_;
  RankResults by_rank_;
  std::optional<Discrepancy> failed_call_;
  std::string refusal_;
  std::optional<Magnitudes> magnitudes_;
};

}  // namespace shardsim::internal::rules
