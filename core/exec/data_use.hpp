#pragma once

#include <unordered_map>

#include "core/exec/kernel.hpp"

namespace shardsim::internal {

/// What a kernel does with its operands' memory on one rank.
struct DataUse {
  struct Result {
    Dims strides;
    /// The operand that it is a view of, or -1 if it has memory of its own.
    int viewed = -1;
  };

  /// For each operand, whether its elements are needed, and not only its shape.
  std::vector<bool> reads;
  std::vector<Result> results;
};

/// Learns that by running the kernel with no data, once for each kind of call.
class DataUses {
 public:
  /// For a forward or a gradient kernel. `operands` are abstract, with the strides that they would have.
  const DataUse& of(const Kernel& kernel, Operands operands, int rank);

 private:
  std::unordered_map<uint64_t, DataUse> by_call_;
};

}  // namespace shardsim::internal
