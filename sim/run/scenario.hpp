#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "sim/input/meshes.hpp"
#include "sim/model/results.hpp"
#include "sim/model/settings.hpp"
#include "sim/run/expected_outcome.hpp"

namespace shardsim::internal {

struct ScenarioSettings {
  /// Its seed is mixed with each scenario's own, and serves for the rules too.
  RunSettings run;
  bool all_counterexamples = false;
  bool special_values = false;
  /// For a caller that wants only the program's pictures, and no verdict.
  bool program_only = false;
  /// Called from any thread.
  std::function<void()> after_rule_entry;
};

/// By entry.
using DecidedRules = std::map<size_t, RuleOutcome>;

/// One scenario, with all but its redistributions and program loaded. Bad input throws InputError.
class Scenario {
 public:
  Scenario(const Node& node, std::string name);

  /// Only process 0 gets the whole result. It checks the rule entries that are not `decided` already.
  ScenarioResult run(Backend& backend, const ScenarioSettings& settings, const DecidedRules& decided = {}) const;
  /// Involves no other process.
  RuleOutcome check_rule(size_t entry, Backend& backend, const ScenarioSettings& settings) const;

 private:
  void check_rules(ScenarioResult& result, Backend& backend, const ScenarioSettings& settings,
                   const DecidedRules& decided) const;

  Node node_;
  std::string name_;
  uint64_t seed_ = 0;
  Meshes meshes_;
  Registry registry_;
  ExpectedOutcome expected_;
  std::vector<std::shared_ptr<const RuleEntry>> rules_;
  std::optional<Node> redistributions_;
  bool has_program_ = false;
};

/// Whether independent work may use `backend` from several threads. Others need the same calls in the same order.
inline bool allows_parallel_work(const Backend& backend) { return backend.name() == "sim"; }

}  // namespace shardsim::internal
