#pragma once

#include "core/ops/registry.hpp"
#include "sim/input/json/node.hpp"

namespace shardsim::internal {

/// The built-in ops and those under "ops" in `scenario`, which may use each other in any order but not in a cycle.
Registry read_ops(const Node& scenario);

}  // namespace shardsim::internal
