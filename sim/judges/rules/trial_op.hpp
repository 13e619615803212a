#pragma once

#include <functional>
#include <vector>

#include "sim/model/rule_problem.hpp"

namespace shardsim::internal::rules {

/// A problem's op as trials run it: in float64, and with the calls inside a composition open to view.
class TrialOp {
 public:
  /// Sees each operand and each result on the way, and returns the tensor to go on with.
  using Tap = std::function<Tensor(const Tensor&)>;

  explicit TrialOp(const RuleProblem& problem);

  const Op& op() const { return *op_; }
  const Args& args() const { return args_; }
  /// The finite numbers among the arguments, those inside compositions included.
  const std::vector<double>& scalars() const { return scalars_; }
  /// The integer arguments that may be lengths or positions, as positive numbers.
  const std::vector<int64_t>& lengths() const { return lengths_; }

  Tensors run(Operands inputs, const Args& args, const Tap& tap = {}) const;
  /// Makes `run` take its host tensors to `device`, and bring the results back.
  void run_on(Device* device) { device_ = device; }

 private:
  void collect_constants(const Op& op, const Args& args);

  std::shared_ptr<const Op> op_;
  Args args_;
  Device* device_ = nullptr;
  std::vector<double> scalars_;
  std::vector<int64_t> lengths_;
};

}  // namespace shardsim::internal::rules
