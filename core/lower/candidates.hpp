#pragma once

#include <functional>

#include "core/layout/spec.hpp"
#include "core/ops/op.hpp"

namespace shardsim::internal {

/// A call on placed tensors, all on one mesh.
struct PlacedCall {
  const Op* op;
  Args args;
  std::vector<Spec> inputs;
  bool needs_gradient = false;
};

/// The whole operands, and what one device would give, as abstract tensors.
Tensors abstract_inputs(const PlacedCall& call);

/// Visits each rule on the whole mesh that holds at the call's sizes, and that its operands can be brought to without
/// turning a shard into a Partial. Those that leave more operands as they are come first, until `visit` says false.
void for_each_rule(const PlacedCall& call, const Tensors& outputs, const std::function<bool(const Rule&)>& visit);

}  // namespace shardsim::internal
