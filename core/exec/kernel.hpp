#pragma once

#include <functional>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "core/exec/world.hpp"
#include "core/ops/op.hpp"

namespace shardsim::internal {

/// Gives the shards that some ranks start with, as one batch on the host.
using ShardSource = std::function<Tensor(std::span<const int> ranks)>;

/// What each rank computes alone in one instruction. It is data, so that it can be printed, compared and reasoned
/// about.
struct Kernel {
  struct Forward {
    const Op* op;
    Args args;
    /// Of the first output, where ranks give the op their local shape in place of the argument that names the whole.
    std::shared_ptr<const Shapes> local_shapes;
  };
  /// The operands are the op's inputs, `kept_outputs` of its outputs, and the gradients of those that are `reached`.
  /// The results are the gradients of the inputs that are `wanted`.
  struct Gradient {
    const Op* op;
    Args args;
    std::vector<bool> wanted;
    std::vector<bool> reached;
    /// All of them, or 0 to have them computed afresh.
    size_t kept_outputs;
  };
  struct Pass {};
  struct Sum {};
  struct Scale {
    double factor;
  };
  struct Constant {
    DType dtype;
    std::shared_ptr<const Shapes> shapes;
    Scalar value;
  };
  /// Each rank's place in its group.
  struct Coordinate {
    const Groups* groups;
  };
  struct Load {
    ShardSource source;
    /// What the source holds in each process, besides the shards, until the instruction is done.
    double buffer_bytes = 0;
    /// Whether it is emitted only just before its first use, which may never come.
    bool is_deferred = false;
  };

  /// Computes one block. `ranks` has one rank for each row.
  Tensors run(Operands operands, std::span<const int> ranks, Device* device) const;

  std::variant<Forward, Gradient, Pass, Sum, Scale, Constant, Coordinate, Load> work;
  /// Ranks in different classes get different results even from equal operands.
  const Partition* varies;
  /// Whether a refusal is a fault of the program, rather than bad input.
  bool refusal_is_fault = false;
};

}  // namespace shardsim::internal
