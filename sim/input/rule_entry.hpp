#pragma once

#include "core/ops/registry.hpp"
#include "sim/input/json/node.hpp"
#include "sim/model/rule_entry.hpp"

namespace shardsim::internal {

/// Throws InputError.
RuleEntry read_rule_entry(const Node& node, const Registry& registry);

}  // namespace shardsim::internal
