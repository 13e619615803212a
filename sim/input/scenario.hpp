#pragma once

#include "sim/input/json/node.hpp"
#include "sim/model/scenario.hpp"

namespace shardsim::internal {

/// The larger parts of a scenario, which a caller that will not run them need not have read.
struct ScenarioParts {
  bool moves = true;
  bool program = true;
};

/// Throws InputError.
Scenario read_scenario(const Node& node, std::string name, ScenarioParts parts = {});

}  // namespace shardsim::internal
