#include "sim/run/run_scenario.hpp"

#include <iterator>

#include "core/base/random.hpp"
#include "sim/judges/expected_outcome.hpp"
#include "sim/judges/group_check.hpp"
#include "sim/judges/moves/run_moves.hpp"
#include "sim/run/run_program.hpp"
#include "sim/runtime/threads.hpp"

namespace shardsim::internal {
namespace {

template <class Item>
void append(std::vector<Item>& list, std::vector<Item> more) {
  list.insert(list.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

void check_rules(const Scenario& scenario, const std::vector<RuleCheck>& checks, Backend& backend,
                 const ScenarioSettings& settings, const DecidedRules& decided, ScenarioResult& result) {
  std::vector<RuleOutcome> outcomes(checks.size());
  const auto check = [&](int64_t i) {
    outcomes[i] =
        decided.contains(i) ? RuleOutcome(decided.at(i)) : checks[i].run(rule_settings(scenario, backend, settings));
    for (RuleVerdict& verdict : outcomes[i].verdicts) {
      verdict.entry = static_cast<int>(i);
      // Another process cannot send an op.
      if (!verdict.counterexample || verdict.counterexample->op) continue;
      verdict.counterexample->op = scenario.rules[i].problem.op;
      verdict.counterexample->args = scenario.rules[i].problem.args;
    }
    if (settings.after_rule_entry) settings.after_rule_entry();
  };
  if (allows_parallel_work(backend)) {
    parallel_for(std::ssize(checks), check);
  } else {
    for (int64_t i = 0; i < std::ssize(checks); ++i) check(i);
  }
  for (RuleOutcome& outcome : outcomes) {
    append(result.rules, std::move(outcome.verdicts));
    append(result.failures, std::move(outcome.failures));
    append(result.warnings, std::move(outcome.warnings));
  }
}

}  // namespace

RuleSettings rule_settings(const Scenario& scenario, Backend& backend, const ScenarioSettings& settings) {
  // A process's first owner has the process's own number.
  return {mix(settings.run.seed, scenario.seed), settings.all_counterexamples, settings.special_values,
          backend.device(backend.process()),     settings.run.pictures,        settings.run.require_proof};
}

ScenarioResult run_scenario(const Scenario& scenario, Backend& backend, const ScenarioSettings& settings,
                            const DecidedRules& decided) {
  RunSettings run = settings.run;
  run.seed = mix(run.seed, scenario.seed);
  run.shapes_only = run.shapes_only || scenario.shapes_only;

  // The rules are decided last, as the rest may yet find bad input.
  const std::vector<RuleCheck> rules(scenario.rules.begin(), scenario.rules.end());
  MovesOutcome moves = run_moves(scenario.moves, backend, run);
  ScenarioResult result = scenario.program ? run_program(*scenario.program, backend, run) : ScenarioResult{};
  std::vector<Failure> program_failures = std::exchange(result.failures, {});

  result.name = scenario.name;
  result.source = scenario.source;
  result.checked_groups = !scenario.groups.empty();
  result.moves = std::move(moves.moves);
  for (const MoveResult& move : result.moves) ++(move.checked ? result.checks : result.checks_not_run);
  for (const ExpectedGroups& groups : scenario.groups) {
    if (std::optional<Failure> failure = check_groups(groups)) result.failures.push_back(std::move(*failure));
  }
  if (backend.process() == 0 && !settings.program_only)
    check_rules(scenario, rules, backend, settings, decided, result);
  append(result.failures, std::move(moves.failures));
  append(result.failures, std::move(program_failures));
  judge_outcome(scenario.expected, settings.strict || scenario.strict, result);
  return result;
}

}  // namespace shardsim::internal
