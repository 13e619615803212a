#pragma once

#include <string>
#include <utility>

#include "sim/run/scenario.hpp"
#include "sim/runtime/simulator.hpp"

namespace shardsim::internal {

/// Runs one scenario on the simulator. Bad input throws InputError.
inline ScenarioResult run_text(std::string json, RunSettings settings = {}) {
  return Scenario(Node::parse(std::move(json), "test.json"), "test").run(*make_simulator(), {settings});
}

}  // namespace shardsim::internal
