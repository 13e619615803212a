#include "sim/run/scenario.hpp"

#include <iterator>

#include "core/base/random.hpp"
#include "sim/input/fields.hpp"
#include "sim/runtime/threads.hpp"

namespace shardsim::internal {
namespace {

/// The version comes first: a newer format may well have keys that this one lacks.
Node with_header_checked(const Node& node) {
  if (!node.is_object()) node.fail("expected a scenario, which is an object");
  if (const auto version = node.find("version"); version && version->as_integer() != 1) {
    version->fail(fmt::format("this shardsim reads version 1 of the format, not version {}", version->as_integer()));
  }
  node.allow_keys({"version", "name", "description", "$schema", "seed", "mesh", "meshes", "ops", "rules",
                   "redistributions", "tensors", "steps", "iterations", "tolerance", "links", "shapes_only",
                   "expect_failure", "expect_warnings"});
  for (const char* key : {"name", "description", "$schema"}) {
    if (const auto text = node.find(key); text && !text->is_string()) text->fail("expected a string");
  }
  return node;
}

std::optional<Node> find_nonempty(const Node& scenario, std::string_view key) {
  std::optional<Node> list = scenario.find(key);
  return list && !list->items().empty() ? list : std::nullopt;
}

template <class Item>
void append(std::vector<Item>& list, std::vector<Item> more) {
  list.insert(list.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

}  // namespace

Scenario::Scenario(const Node& node, std::string name)
    : node_(with_header_checked(node)),
      name_(std::move(name)),
      meshes_(node),
      registry_(read_ops(node)),
      expected_(node),
      redistributions_(find_nonempty(node, "redistributions")),
      has_program_(find_nonempty(node, "steps").has_value()) {
  if (const auto seed = node.find("seed")) seed_ = static_cast<uint64_t>(seed->as_integer());
  if (const auto rules = node.find("rules")) {
    for (const Node& entry : rules->items()) rules_.push_back(load_rule_entry(entry, registry_));
  }
  if (has_program_) return;
  for (const char* key : {"tensors", "iterations"}) {
    if (const auto unused = node.find(key)) {
      unused->fail(fmt::format(R"(there is nothing to check: "{}" needs at least one of "steps")", key));
    }
  }
  if (rules_.empty() && !redistributions_ && !meshes_.has_expectations()) {
    node.fail(R"(there is nothing to check: add "steps", "rules", "redistributions" or a mesh's "expect")");
  }
}

ScenarioResult Scenario::run(Backend& backend, const ScenarioSettings& settings, const DecidedRules& decided) const {
  RunSettings run = settings.run;
  run.seed = mix(run.seed, seed_);
  if (const auto asked = node_.find("shapes_only")) run.shapes_only = asked->as_bool() || run.shapes_only;

  // These two go before the rules, because they may yet find bad input.
  MovesOutcome moves =
      redistributions_ && !settings.program_only ? run_moves(*redistributions_, meshes_, backend, run) : MovesOutcome{};
  ProgramOutcome program = has_program_ ? run_program(node_, meshes_, registry_, backend, run) : ProgramOutcome{};

  ScenarioResult result{.name = name_,
                        .source = {node_.file(), node_.line()},
                        .failures = meshes_.check_expectations(),
                        .warnings = std::move(program.warnings),
                        .checked_groups = meshes_.has_expectations(),
                        .moves = std::move(moves.moves),
                        .steps = program.steps,
                        .checks = program.checks,
                        .checks_not_run = program.checks_not_run,
                        .traffic = std::move(program.traffic),
                        .memory = std::move(program.memory),
                        .tensors = std::move(program.tensors),
                        .timeline = std::move(program.timeline)};
  for (const MoveResult& move : result.moves) ++(move.checked ? result.checks : result.checks_not_run);
  if (backend.process() == 0 && !settings.program_only) check_rules(result, backend, settings, decided);
  append(result.failures, std::move(moves.failures));
  append(result.failures, std::move(program.failures));
  expected_.judge(result);
  return result;
}

RuleOutcome Scenario::check_rule(size_t entry, Backend& backend, const ScenarioSettings& settings) const {
  // A process's first owner has the process's own number.
  return check_rule_entry(*rules_[entry],
                          {mix(settings.run.seed, seed_), settings.all_counterexamples, settings.special_values,
                           backend.device(backend.process()), settings.run.pictures});
}

void Scenario::check_rules(ScenarioResult& result, Backend& backend, const ScenarioSettings& settings,
                           const DecidedRules& decided) const {
  std::vector<RuleOutcome> outcomes(rules_.size());
  const auto check = [&](int64_t i) {
    outcomes[i] = decided.contains(i) ? decided.at(i) : check_rule(i, backend, settings);
    for (RuleVerdict& verdict : outcomes[i].verdicts) verdict.entry = static_cast<int>(i);
    if (settings.after_rule_entry) settings.after_rule_entry();
  };
  if (allows_parallel_work(backend)) {
    parallel_for(std::ssize(rules_), check);
  } else {
    for (int64_t i = 0; i < std::ssize(rules_); ++i) check(i);
  }
  for (RuleOutcome& outcome : outcomes) {
    append(result.rules, std::move(outcome.verdicts));
    append(result.failures, std::move(outcome.failures));
  }
}

}  // namespace shardsim::internal
