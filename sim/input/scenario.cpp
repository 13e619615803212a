#include "sim/input/scenario.hpp"

#include "core/base/text.hpp"
#include "sim/input/move_entry.hpp"
#include "sim/input/program.hpp"
#include "sim/input/rule_entry.hpp"
#include "sim/input/user_ops.hpp"

namespace shardsim::internal {
namespace {

/// The version comes first: a newer format may well have keys that this one lacks.
void check_header(const Node& node) {
  if (!node.is_object()) node.fail("expected a scenario, which is an object");
  if (const auto version = node.find("version"); version && version->as_integer() != 1) {
    version->fail(fmt::format("this shardsim reads version 1 of the format, not version {}", version->as_integer()));
  }
  node.allow_keys({"version",     "name",   "description", "$schema",        "seed",
                   "mesh",        "meshes", "ops",         "rules",          "redistributions",
                   "tensors",     "steps",  "iterations",  "tolerance",      "links",
                   "shapes_only", "strict", "transport",   "expect_failure", "expect_warnings"});
  for (const char* key : {"name", "description", "$schema"}) {
    if (const auto text = node.find(key); text && !text->is_string()) text->fail("expected a string");
  }
}

std::optional<Node> find_nonempty(const Node& scenario, std::string_view key) {
  std::optional<Node> list = scenario.find(key);
  return list && !list->items().empty() ? list : std::nullopt;
}

/// `names` are in the order of the enum.
template <class Enum>
std::vector<Enum> read_kinds(const Node& node, std::string_view what, std::span<const std::string_view> names) {
  std::vector<Enum> kinds;
  for (const Node& item : node.items()) {
    const auto found = std::ranges::find(names, item.as_string());
    if (found == names.end()) item.fail(unknown_name(what, item.as_string(), {names.begin(), names.end()}));
    kinds.push_back(static_cast<Enum>(found - names.begin()));
  }
  return kinds;
}

ExpectedOutcome read_expected_outcome(const Node& scenario) {
  ExpectedOutcome expected;
  if (const auto failure = scenario.find("expect_failure")) {
    failure->allow_keys({"kind", "at"});
    expected.failure_kinds = read_kinds<FailureKind>(failure->at("kind"), "failure kind", failure_kind_names);
    expected.failure_source = failure->source();
    if (expected.failure_kinds.empty()) failure->at("kind").fail("expected at least one failure kind");
    if (const auto at = failure->find("at")) expected.failure_at = at->as_string();
  }
  if (const auto warnings = scenario.find("expect_warnings")) {
    expected.warnings = read_kinds<WarningKind>(*warnings, "warning kind", warning_kind_names);
    expected.warnings_source = warnings->source();
  }
  return expected;
}

void refuse_nothing_to_check(const Node& node, const Scenario& scenario) {
  if (find_nonempty(node, "steps")) return;
  for (const char* key : {"tensors", "iterations"}) {
    if (const auto unused = node.find(key)) {
      unused->fail(fmt::format(R"(there is nothing to check: "{}" needs at least one of "steps")", key));
    }
  }
  if (scenario.rules.empty() && !find_nonempty(node, "redistributions") && scenario.groups.empty()) {
    node.fail(R"(there is nothing to check: add "steps", "rules", "redistributions" or a mesh's "expect")");
  }
}

}  // namespace

Scenario read_scenario(const Node& node, std::string name, ScenarioParts parts) {
  check_header(node);
  const Meshes meshes(node);
  const Registry registry = read_ops(node);
  Scenario scenario{.name = std::move(name),
                    .source = node.source(),
                    .groups = meshes.expected_groups(),
                    .expected = read_expected_outcome(node)};
  if (const auto seed = node.find("seed")) scenario.seed = static_cast<uint64_t>(seed->as_integer());
  if (const auto rules = node.find("rules")) {
    for (const Node& entry : rules->items()) scenario.rules.push_back(read_rule_entry(entry, registry));
  }
  refuse_nothing_to_check(node, scenario);
  if (const auto asked = node.find("shapes_only")) scenario.shapes_only = asked->as_bool();
  if (const auto strict = node.find("strict")) scenario.strict = strict->as_bool();
  if (const auto moves = node.find("redistributions"); moves && parts.moves) {
    for (const Node& entry : moves->items()) scenario.moves.push_back(read_move_entry(entry, meshes));
  }
  if (parts.program && find_nonempty(node, "steps")) {
    scenario.program = read_program(node, meshes, registry);
    scenario.program->may_skip_checks = std::ranges::count(scenario.expected.warnings, WarningKind::NotChecked) > 0;
  }
  return scenario;
}

}  // namespace shardsim::internal
