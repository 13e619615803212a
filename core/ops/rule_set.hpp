#pragma once

#include "core/ops/derived_rules.hpp"
#include "core/tensor/functors/functor.hpp"

namespace shardsim::internal {

using functors::OperandSet;

/// What sharding a factor that no output has leaves behind.
struct Contraction {
  Placement result;
  Condition needs = Condition::Always;
};

/// One letter for each of `ndim` dimensions, but '.' for those in `whole`.
std::string factors(int ndim, const Dims& whole = {});
/// `letters` without the dimensions in `dims`.
std::string without(std::string_view letters, const Dims& dims);

/// Collects the rules of one call, best first, for the ops that choose which to offer.
class RuleSet : public RuleCall {
 public:
  RuleSet(const Op& op, const RuleCall& call) : RuleCall(call), op_(op) {}

  /// Starts from those that `derive_rules` finds.
  void derive() { rules = derive_rules(op_, *this); }

  /// One rule for each factor: {"mk", "kn"} -> "mn" gives `S(0), R -> S(0)` and `R, S(1) -> S(1)`, and with a
  /// contraction `S(1), S(0) -> P(sum)`. Letters name a tensor's last dimensions, and those before them broadcast
  /// against each other. A '.' must stay whole, and a dimension of size 1 that is broadcast stays `R`. The last string
  /// of `operands` serves for any further operand, and `result` for every output.
  void shard(const std::vector<std::string>& operands, std::string_view result,
             const std::optional<Contraction>& contraction = {});
  /// For operands and outputs whose dimensions line up.
  void shard_pointwise() { shard({""}, ""); }

  /// `from` on these operands and `R` on the rest give `to`. It is left out where their dtypes cannot keep it exact.
  void pass(OperandSet set, const Placement& from, const Placement& to);
  void pass(OperandSet set, Reduction reduction);
  /// P(sum) and P(avg) pass.
  void linear(OperandSet set = functors::first);

  std::vector<AxisRule> rules;

 private:
  const Op& op_;
};

}  // namespace shardsim::internal
