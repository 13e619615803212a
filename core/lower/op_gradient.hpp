#pragma once

#include "core/lower/propagation.hpp"
#include "core/lower/tape.hpp"

namespace shardsim::internal {

/// A call of an op, as the tape keeps it.
struct Recorded {
  const Op* op;
  Args args;
  Values inputs;
  Values outputs;
};

void true_op_gradient(TrueSweep& sweep, const Recorded& call);
void per_rank_op_gradient(ShardedSweep& sweep, const Recorded& call);

/// Each rank differentiates what it ran, and the rule says what that gives. Along a mesh dimension, a sharded operand
/// gets a sharded gradient, a Partial one a replicated gradient, and a replicated one a pending sum, unless
/// everything there was replicated. So no op needs rules for its backward, and it communicates only to bring the
/// outputs' gradients to where the outputs were.
void placed_op_gradient(ShardedSweep& sweep, const Recorded& call, const RuleChoice& choice);

}  // namespace shardsim::internal
