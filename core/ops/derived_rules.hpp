#pragma once

#include "core/ops/op.hpp"

namespace shardsim::internal {

/// The formula of `op` at the shapes of `call`. Throws NoFormula or Refusal where it has none.
void write_formula(formula::Formula& formula, const Op& op, const RuleCall& call);

/// The rules that propagation is offered for a call, from its op's formula, best first: a shard of each dimension of
/// the result, a shard of each index that is folded away, and then the Partials that pass unchanged through as many
/// operands at once as can take them. Not every rule that could be proved is worth offering, and stored scenarios
/// expect the choices that these lead to.
std::vector<AxisRule> derive_rules(const Op& op, const RuleCall& call);

}  // namespace shardsim::internal
