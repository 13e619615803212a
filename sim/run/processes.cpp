#include "sim/run/processes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "sim/input/fields.hpp"
#include "sim/input/json/writer.hpp"

namespace shardsim::internal {
namespace {

std::string packed(const RuleOutcome& outcome) {
  std::vector<std::string> verdicts;
  std::vector<std::string> failures;
  verdicts.reserve(outcome.verdicts.size());
  failures.reserve(outcome.failures.size());
  for (const RuleVerdict& v : outcome.verdicts) {
    verdicts.push_back(json_array({json_quote(v.op), json_quote(v.call), json_quote(v.rule), json_quote(v.verdict),
                                   json_scalar(v.trials), json_scalar(v.discovered), json_quote(v.counterexample),
                                   json_strings(v.broken_by), json_quote(v.explanation), json_scalar(v.is_blamed)}));
  }
  for (const auto& [kind, at, message, source] : outcome.failures) {
    failures.push_back(json_array(
        {json_quote(kind), json_quote(at), json_quote(message), json_quote(source.file), json_scalar(source.line)}));
  }
  return json_array({json_array(verdicts), json_array(failures)});
}

RuleOutcome unpacked(const Node& node) {
  RuleOutcome outcome;
  for (const Node& verdict : node.items()[0].items()) {
    const std::vector<Node> f = verdict.items();
    outcome.verdicts.push_back({f[0].as_string(), f[1].as_string(), f[2].as_string(), f[3].as_string(),
                                static_cast<int>(f[4].as_integer()), f[5].as_bool(), f[6].as_string(), read_names(f[7]),
                                f[8].as_string(), f[9].as_bool()});
  }
  for (const Node& failure : node.items()[1].items()) {
    const std::vector<Node> f = failure.items();
    outcome.failures.push_back({f[0].as_string(),
                                f[1].as_string(),
                                f[2].as_string(),
                                {f[3].as_string(), static_cast<int>(f[4].as_integer())}});
  }
  return outcome;
}

}  // namespace

ScenarioSettings agree_on_inputs(const Inputs& inputs, Backend& backend, ScenarioSettings settings) {
  uint64_t digest = mix(settings.run.seed, inputs.errors.size());
  for (const bool flag :
       {settings.run.shapes_only, settings.run.reference, settings.all_counterexamples, settings.special_values}) {
    digest = mix(digest, flag ? 1U : 0U);
  }
  for (const NamedScenario& input : inputs.scenarios) digest = mix(digest, input.node.dump());

  constexpr size_t digits = 16;
  const std::vector<std::string> all =
      backend.share(fmt::format("{:016x} {:.0f}", digest, settings.run.max_memory), "the comparison of scenarios");
  std::vector<size_t> others;
  for (size_t process = 0; process < all.size(); ++process) {
    if (all[process].compare(0, digits, all[0], 0, digits) != 0) others.push_back(process);
    settings.run.max_memory = std::min(settings.run.max_memory, std::stod(all[process].substr(digits)));
  }
  if (others.empty()) return settings;
  throw BackendError(
      fmt::format("the scenarios or options of process {} differ from those of process 0; every process "
                  "needs the same files, and standard input reaches only one",
                  fmt::join(others, ", ")));
}

std::vector<DecidedRules> decide_rules_apart(const Inputs& inputs, Backend& backend, const ScenarioSettings& settings) {
  std::vector<std::string> own;
  int dealt = 0;
  for (size_t index = 0; index < inputs.scenarios.size(); ++index) {
    const auto& [name, node] = inputs.scenarios[index];
    if (!node.is_object() || !node.find("rules")) continue;
    const size_t count = node.at("rules").items().size();
    const size_t first = (backend.process() + backend.process_count() - dealt) % backend.process_count();
    dealt = static_cast<int>((dealt + count) % backend.process_count());
    if (first >= count) continue;
    try {
      const Scenario scenario(node, name);
      for (size_t entry = first; entry < count; entry += backend.process_count()) {
        own.push_back(json_array(
            {std::to_string(index), std::to_string(entry), packed(scenario.check_rule(entry, backend, settings))}));
      }
    } catch (const BackendError&) {
      throw;
    } catch (const std::runtime_error&) {
      // Process 0 comes to the same bad input in its turn, and reports it.
      continue;
    }
  }
  std::vector<DecidedRules> decided(inputs.scenarios.size());
  for (std::string& text : backend.share(json_array(own), "the gathering of rule verdicts")) {
    if (backend.process() != 0) continue;
    for (const Node& item : Node::parse(std::move(text), "verdicts").items()) {
      const std::vector<Node> fields = item.items();
      decided[fields[0].as_integer()][fields[1].as_integer()] = unpacked(fields[2]);
    }
  }
  return decided;
}

}  // namespace shardsim::internal
