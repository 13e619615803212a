#pragma once

#include <span>
#include <unordered_map>

#include "core/exec/code.hpp"
#include "core/exec/data_use.hpp"
#include "sim/model/results.hpp"

// The memory that one rank of a cluster would hold, counted as PyTorch takes it: a view is free, and a gradient keeps
// only what it reads.
namespace shardsim::internal {

/// What a tensor is to training. A `Copy` is made of parameters alone, as a gathered or a cast one is.
enum class Role : uint8_t { Parameter, Copy, Gradient, State, Input, Activation };

struct NamedRole {
  Role role;
  /// For a parameter or its state, the version that it is written over, which is held until then.
  Local replaces;
};

/// The roles that a program's names give some registers. The others follow from what they are made of.
using Roles = std::unordered_map<Local, NamedRole>;

/// What the rank holds when that is most. `work` is its instructions, and `kept` live to the end.
BytesByUse memory_at_peak(int rank, std::span<const Instruction* const> work, const Locals& kept, const Roles& roles,
                          DataUses& uses);

}  // namespace shardsim::internal
