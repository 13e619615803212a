#include "sim/run/processes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "sim/input/scenario.hpp"

namespace shardsim::internal {

// What crosses between processes. CBOR keeps NaN, the infinities and bytes that are not UTF-8, as JSON text would not.
void to_json(nlohmann::json& json, const Scalar& value) {
  using Number = nlohmann::json;
  json = value.dtype() == DType::Bool ? Number(value.integer() != 0)
         : is_floating(value.dtype()) ? Number(value.real())
                                      : Number(value.integer());
}

void from_json(const nlohmann::json& json, Scalar& value) {
  value = json.is_boolean()        ? Scalar(json.get<bool>())
          : json.is_number_float() ? Scalar(json.get<double>())
                                   : Scalar(json.get<int64_t>());
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Replay::Input, shape, dtype, placements, data, shards)
// Its op and arguments are those of the entry, which every process has.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Replay, mesh, inputs, output_count)

void to_json(nlohmann::json& json, const std::optional<Replay>& replay) {
  if (replay) json = *replay;
}

void from_json(const nlohmann::json& json, std::optional<Replay>& replay) {
  if (!json.is_null()) replay = json.get<Replay>();
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RuleVerdict, op, call, rule, verdict, trials, discovered, counterexample, broken_by,
                                   explanation, is_blamed, proof, unproved_because)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SourceLine, file, line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, kind, at, message, source)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Warning, kind, message, at, source)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RuleOutcome, verdicts, failures, warnings)

ScenarioSettings agree_on_inputs(const Inputs& inputs, Backend& backend, ScenarioSettings settings) {
  uint64_t digest = mix(settings.run.seed, inputs.errors.size());
  for (const bool flag : {settings.run.shapes_only, settings.run.reference, settings.all_counterexamples,
                          settings.special_values, settings.run.require_proof}) {
    digest = mix(digest, flag ? 1U : 0U);
  }
  for (const NamedScenario& input : inputs.scenarios) digest = mix(digest, input.node.hash());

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
  std::vector<DecidedRules> own(inputs.scenarios.size());
  int dealt = 0;
  for (size_t index = 0; index < inputs.scenarios.size(); ++index) {
    const auto& [name, node] = inputs.scenarios[index];
    if (!node.is_object() || !node.find("rules")) continue;
    const size_t count = node.at("rules").items().size();
    const size_t first = (backend.process() + backend.process_count() - dealt) % backend.process_count();
    dealt = static_cast<int>((dealt + count) % backend.process_count());
    if (first >= count) continue;
    try {
      const Scenario scenario = read_scenario(node, name, {.moves = false, .program = false});
      for (size_t entry = first; entry < count; entry += backend.process_count()) {
        own[index][entry] = RuleCheck(scenario.rules[entry]).run(rule_settings(scenario, backend, settings));
      }
    } catch (const BackendError&) {
      throw;
    } catch (const std::runtime_error&) {
      // Process 0 comes to the same bad input in its turn, and reports it.
      continue;
    }
  }
  std::string packed;
  nlohmann::json::to_cbor(own, packed);
  std::vector<DecidedRules> decided(inputs.scenarios.size());
  for (const std::string& bytes : backend.share(packed, "the gathering of rule verdicts")) {
    if (backend.process() != 0) continue;
    auto theirs = nlohmann::json::from_cbor(bytes).get<std::vector<DecidedRules>>();
    for (size_t index = 0; index < decided.size(); ++index) decided[index].merge(theirs[index]);
  }
  return decided;
}

}  // namespace shardsim::internal
