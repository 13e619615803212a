#pragma once

#include <optional>

#include "core/exec/instruction.hpp"

namespace shardsim::internal {

/// A placed tensor put together from its shards.
struct Whole {
  Tensor value;
  /// The total of the pieces' absolute values, where a sum was pending.
  Tensor spread;
};

/// What checks have put together of a value, for each class of ranks that see the same.
struct Wholes {
  /// Where the shards lay then. More of them may have come since.
  const SlotMap* from;
  std::vector<Whole> by_class;
};

/// A tensor of a program: placed on a mesh, or each rank's own. Its address is its identity for gradients.
struct ValueData {
  Local local;
  /// Empty for a per-rank tensor.
  std::optional<Spec> placed;
  /// The ranks that have it.
  Ranks ranks;
  bool requires_grad = false;
  /// What messages call it.
  std::string name;
  /// Kept with the value, as one step's result is the next one's operand.
  std::shared_ptr<Wholes> wholes;

  bool is_placed() const { return placed.has_value(); }
  /// Refuses a per-rank tensor.
  const Spec& spec() const {
    if (!placed) refuse("{} is a per-rank tensor, and a placed one is needed here; see from_local", name);
    return *placed;
  }
  DType dtype() const { return local->dtype; }
  /// The whole tensor's, if it is placed.
  const Dims& shape_seen_on(int rank) const { return placed ? placed->shape() : local->shape_on(rank); }
};

using Value = std::shared_ptr<ValueData>;
using Values = std::vector<Value>;

inline bool any_requires_grad(const Values& values) {
  return std::ranges::any_of(values, [](const Value& value) { return value->requires_grad; });
}

inline Locals locals_of(const Values& values) {
  Locals locals;
  locals.reserve(values.size());
  for (const Value& value : values) locals.push_back(value->local);
  return locals;
}

}  // namespace shardsim::internal
