#pragma once

#include <vector>

#include "core/exec/kernel.hpp"

namespace shardsim::internal {

/// What PyTorch holds for one op's gradient, where that is not just the operands and results that ours reads.
struct GradientHoldings {
  /// For each of the gradient kernel's operands, whether it is kept.
  std::vector<bool> keeps;
  /// Of tensors that the forward makes inside the op, and keeps for the gradient.
  double saved_bytes = 0;
  /// Of those that live only while the gradient is computed.
  double passing_bytes = 0;
};

/// `operands` are abstract, with the strides that they would have, and `reads` says which the kernel reads.
GradientHoldings holdings_of(const Kernel::Gradient& call, Operands operands, std::vector<bool> reads);

}  // namespace shardsim::internal
