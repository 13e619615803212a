#include "core/base/text.hpp"
#include "sim/report/formats.hpp"
#include "sim/report/json_parts.hpp"

namespace shardsim::internal {
namespace {

Json failure_json(const Failure& failure) {
  return {{"kind", name_of(failure.kind)},
          {"at", failure.at},
          {"message", failure.message},
          {"file", failure.source.file},
          {"line", failure.source.line}};
}

Json warning_json(const Warning& warning) {
  Json json{{"kind", name_of(warning.kind)}, {"message", warning.message}};
  if (!warning.at.empty())
    json.update({{"at", warning.at}, {"file", warning.source.file}, {"line", warning.source.line}});
  return json;
}

/// For the kinds that a report has thousands of. It is several times faster to fill than a list of pairs is to read.
Json object_with_room(size_t members) {
  Json json = Json::object();
  json.get_ref<Json::object_t&>().reserve(members);
  return json;
}

Json verdict_json(const RuleVerdict& verdict) {
  Json json = object_with_room(10);
  json["op"] = verdict.op;
  json["call"] = verdict.call;
  json["rule"] = verdict.rule;
  json["verdict"] = verdict.verdict;
  json["trials"] = verdict.trials;
  json["proved"] = !verdict.proof.empty();
  if (!verdict.proof.empty()) json["proof"] = verdict.proof;
  if (!verdict.unproved_because.empty()) json["unproved_because"] = verdict.unproved_because;
  if (verdict.discovered) json["discovered"] = true;
  if (!verdict.broken_by.empty()) json["broken_by"] = verdict.broken_by;
  if (verdict.counterexample) json["counterexample"] = counterexample_json(verdict);
  return json;
}

Json move_json(const MoveResult& move) {
  Json json = object_with_room(6);
  json["from"] = move.from;
  json["to"] = move.to;
  json["collectives"] = move.collectives;
  json["bytes"] = move.bytes;
  json["checked"] = move.checked;
  if (move.lower_bound) json["lower_bound"] = *move.lower_bound;
  return json;
}

Json traffic_json(const Traffic& traffic) {
  Json json{{"collective", traffic.collective},
            {"mesh_dim", traffic.mesh_dim},
            {"calls", traffic.calls},
            {"bytes", byte_count(traffic.bytes)}};
  if (traffic.estimated_seconds) json["estimated_seconds"] = Scalar(*traffic.estimated_seconds);
  return json;
}

Json memory_json(const RankMemory& memory) {
  return {{"ranks", describe_ranks(memory.ranks)},         {"rank_count", memory.ranks.size()},
          {"peak_bytes", byte_count(memory.peak_bytes)},   {"parameter_bytes", byte_count(memory.parameter_bytes)},
          {"bytes_at_peak", bytes_by_use(memory.at_peak)}, {"traffic", json_list(memory.traffic, traffic_json)}};
}

Json error_json(double error) { return error < 0 ? Json() : Json(Scalar(error)); }

Json tree_entry_json(const TreeEntry& entry) {
  return {{"name", entry.name}, {"type", entry.type}, {"error", error_json(entry.error)}, {"departs", entry.departs}};
}

Json training_json(const TrainingSummary& training) {
  return {{"ranks", training.ranks},
          {"parameters", training.parameters},
          {"parameters_compared", training.parameters_compared},
          {"gradient_error", error_json(training.gradient_error)},
          {"weight_error", error_json(training.weight_error)},
          {"not_compared", training.not_compared},
          {"mapped", training.mapped},
          {"notes", training.notes},
          {"tree", json_list(training.tree, tree_entry_json)}};
}

Json scenario_json(const ScenarioResult& result) {
  Json json{{"name", result.name},
            {"passed", result.passed()},
            {"file", result.source.file},
            {"line", result.source.line},
            {"steps", result.steps},
            {"checks", result.checks},
            {"checks_not_run", result.checks_not_run},
            {"failures", json_list(result.failures, failure_json)},
            {"expected_failures", json_list(result.expected_failures, failure_json)},
            {"warnings", json_list(result.warnings, warning_json)},
            {"rules", json_list(result.rules, verdict_json)},
            {"redistributions", json_list(result.moves, move_json)},
            {"traffic", json_list(result.traffic, traffic_json)},
            {"memory", json_list(result.memory, memory_json)}};
  if (const ForcedRuleCounts& forced = result.forced_rules; forced.total() > 0) {
    json["forced_rules"] = {{"proved", forced.proved}, {"tested", forced.tested}, {"unchecked", forced.unchecked}};
  }
  if (result.training) json["training"] = training_json(*result.training);
  return json;
}

}  // namespace

std::string json_report(const Report& report) {
  const Json json{
      {"version", 1},        {"passed", report.passed()}, {"backend", report.backend},
      {"seed", report.seed}, {"errors", report.errors},   {"scenarios", json_list(report.scenarios, scenario_json)}};
  return indented(json) + "\n";
}

}  // namespace shardsim::internal
