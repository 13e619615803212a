#pragma once

#include "core/ops/op.hpp"

namespace shardsim::internal {

/// A user's code for one rank's operands, on the host. Its functions throw Refusal.
struct HostFunction {
  std::string name;
  int operands;
  std::function<Tensors(Operands inputs)> forward;
  /// May be empty.
  std::function<Tensors(Operands inputs, Operands output_grads)> gradient;
  /// For one mesh dimension.
  std::vector<Rule> rules;
};

/// An op like any other: it takes batches, any device's tensors, and abstract ones, for which the code is run on zeros.
std::shared_ptr<const Op> host_op(HostFunction kernel);

}  // namespace shardsim::internal
