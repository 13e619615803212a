#pragma once

#include <functional>

#include "core/exec/instruction.hpp"
#include "core/exec/machine.hpp"

namespace shardsim::internal {

/// One operand of a collective, with the members of all the instructions that have met.
struct Lane {
  Shards input;
  DType dtype;
  /// Covers the ranks that get an output; those of one class get one shape.
  const Partition* output_classes;
  std::function<const Dims&(int rank)> output_shape;
};

/// A block of outputs like that of `rank`, for pieces to be written into.
Tensor blank_block(const Route& route, const Lane& lane, int rank, Device* device, int64_t rows);

/// Runs a collective, and gives each lane's output. What stays with one owner is copied there, and the rest goes
/// through the backend. Reductions fold in member order, unless the backend has a collective of its own.
std::vector<Shards> run_collective(const Machine& machine, const Collective& collective, Ranks members,
                                   std::span<const Lane> lanes);

/// A copy on the host of process 0; the other processes only help.
Shards fetch(const Machine& machine, const Shards& shards);

}  // namespace shardsim::internal
