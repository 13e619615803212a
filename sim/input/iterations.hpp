#pragma once

#include "core/ops/registry.hpp"
#include "sim/input/repeat.hpp"

namespace shardsim::internal {

/// The scenario's "iterations". Before anything is lowered, it refuses a program whose `steps` or tensors, over all
/// iterations, are past the limit. A user's op counts as its calls, and a `_foreach` once for each element.
int read_iterations(const Node& scenario, const std::vector<Occurrence>& steps, const Registry& registry);

}  // namespace shardsim::internal
