#pragma once

#include <string>
#include <utility>

#include "sim/input/default_entry.hpp"
#include "sim/input/rule_entry.hpp"
#include "sim/input/scenario.hpp"
#include "sim/run/run_scenario.hpp"
#include "sim/runtime/simulator.hpp"

namespace shardsim::internal {

/// Runs one scenario on the simulator. Bad input throws InputError.
inline ScenarioResult run_text(std::string json, RunSettings settings = {}) {
  return run_scenario(read_scenario(Node::parse(std::move(json), "test.json"), "test"), *make_simulator(), {settings});
}

/// "kind at name: message" of the first failure, or "none".
inline std::string first_failure(const ScenarioResult& result) {
  if (result.passed()) return "none";
  const Failure& first = result.failures[0];
  return fmt::format("{} at {}: {}", name_of(first.kind), first.at, first.message);
}

/// What `shardsim rules` would be given for a built-in op.
inline RuleEntry usual_entry(const std::string& op, const EntryOverrides& overrides = {}) {
  return read_rule_entry(Node::object(default_entry(Registry(), op, overrides), op), Registry());
}

}  // namespace shardsim::internal
