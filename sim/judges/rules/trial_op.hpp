#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sim/model/rule_problem.hpp"

namespace shardsim::internal::rules {

/// A problem's op as trials run it: in float64, and with the calls inside a composition open to view.
class TrialOp {
 public:
  /// Sees each operand and each result on the way, and returns the tensor to go on with.
  using Tap = std::function<Tensor(const Tensor&)>;
  /// Makes one call of an op that is no composition.
  using Caller = std::function<Tensors(const Op&, Operands, const Args&)>;

  explicit TrialOp(const RuleProblem& problem);

  const Op& op() const { return *op_; }
  const Args& args() const { return args_; }
  /// The finite numbers among the arguments, those inside compositions included.
  const std::vector<double>& scalars() const { return scalars_; }
  /// The infinite ones, but for a norm's order.
  const std::vector<double>& infinities() const { return infinities_; }
  /// The values of `ignore_index`.
  const std::vector<double>& ignored_labels() const { return ignored_labels_; }
  /// The integer arguments that may be lengths or positions, as positive numbers.
  const std::vector<int64_t>& lengths() const { return lengths_; }
  /// For each call that `run_through` makes, where it is: "clamp (step 3 of f)".
  const std::vector<std::string>& places() const { return places_; }
  /// Whether it is a kernel that computes in float32 or less, although it is given float64.
  bool is_narrow() const { return is_narrow_; }
  /// Whether one call may serve several ranks. A user's kernel would only be called for each in turn.
  bool takes_batches() const { return takes_batches_; }
  void set_narrow(bool is_narrow) { is_narrow_ = is_narrow; }

  Tensors run(Operands inputs, const Args& args, const Tap& tap = {}) const;
  /// On the host, with `caller` making each call.
  Tensors run_through(Operands inputs, const Caller& caller) const;
  /// On the host, with a large number of the same sign in place of each of `infinities`.
  Tensors run_with_finite_arguments(Operands inputs) const;
  /// Makes `run` take its host tensors to `device`, and bring the results back.
  void run_on(Device* device) { device_ = device; }

 private:
  void collect_constants(const Op& op, const Args& args, const std::string& within);

  std::shared_ptr<const Op> op_;
  Args args_;
  Device* device_ = nullptr;
  bool takes_batches_;
  bool is_narrow_ = false;
  std::vector<double> scalars_;
  std::vector<double> infinities_;
  std::vector<double> ignored_labels_;
  std::vector<int64_t> lengths_;
  std::vector<std::string> places_;
};

}  // namespace shardsim::internal::rules
