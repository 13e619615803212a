#include <fmt/format.h>

#include "core/base/text.hpp"
#include "sim/input/json/writer.hpp"
#include "sim/report/formats.hpp"

namespace shardsim::internal {
namespace {

std::string to_json(const Failure& failure) {
  return json_object({{"kind", json_quote(failure.kind)},
                      {"at", json_quote(failure.at)},
                      {"message", json_quote(failure.message)},
                      {"file", json_quote(failure.source.file)},
                      {"line", fmt::to_string(failure.source.line)}});
}

std::string to_json(const Warning& warning) {
  return json_object({{"kind", json_quote(warning.kind)}, {"message", json_quote(warning.message)}});
}

std::string to_json(const RuleVerdict& verdict) {
  JsonMembers members{{"op", json_quote(verdict.op)},
                      {"call", json_quote(verdict.call)},
                      {"rule", json_quote(verdict.rule)},
                      {"verdict", json_quote(verdict.verdict)},
                      {"trials", fmt::to_string(verdict.trials)}};
  if (verdict.discovered) members.emplace_back("discovered", "true");
  if (!verdict.broken_by.empty()) members.emplace_back("broken_by", json_strings(verdict.broken_by));
  if (!verdict.counterexample.empty()) members.emplace_back("counterexample", verdict.counterexample);
  return json_object(members);
}

std::string to_json(const MoveResult& move) {
  JsonMembers collectives;
  for (const auto& [name, calls] : move.collectives) collectives.emplace_back(name, fmt::to_string(calls));
  JsonMembers members{{"from", json_strings(move.from)},
                      {"to", json_strings(move.to)},
                      {"collectives", json_object(collectives)},
                      {"bytes", fmt::to_string(move.bytes)},
                      {"checked", fmt::to_string(move.checked)}};
  if (move.lower_bound) members.emplace_back("lower_bound", fmt::to_string(*move.lower_bound));
  return json_object(members);
}

std::string to_json(const Traffic& traffic) {
  JsonMembers members{{"collective", json_quote(traffic.collective)},
                      {"mesh_dim", json_quote(traffic.mesh_dim)},
                      {"calls", fmt::to_string(traffic.calls)},
                      {"bytes", fmt::format("{:.0f}", traffic.bytes)}};
  if (traffic.estimated_seconds) members.emplace_back("estimated_seconds", json_scalar(*traffic.estimated_seconds));
  return json_object(members);
}

std::string to_json(const RankMemory& memory) {
  std::vector<std::string> traffic;
  traffic.reserve(memory.traffic.size());
  for (const Traffic& entry : memory.traffic) traffic.push_back(to_json(entry));
  return json_object({{"ranks", json_quote(describe_ranks(memory.ranks))},
                      {"rank_count", fmt::to_string(memory.ranks.size())},
                      {"peak_bytes", fmt::format("{:.0f}", memory.peak_bytes)},
                      {"parameter_bytes", fmt::format("{:.0f}", memory.parameter_bytes)},
                      {"traffic", json_array(traffic)}});
}

std::string to_json(const ScenarioResult& result);

/// One item a line, so that two reports can be compared with diff.
template <class Item>
std::string json_lines(const std::vector<Item>& items, std::string_view indent = "    ") {
  std::string text = "[";
  for (const Item& item : items) text += fmt::format("{}\n{}{}", text.size() > 1 ? "," : "", indent, to_json(item));
  return text + "]";
}

std::string to_json(const ScenarioResult& result) {
  return json_object({{"name", json_quote(result.name)},
                      {"passed", fmt::to_string(result.passed())},
                      {"file", json_quote(result.source.file)},
                      {"line", fmt::to_string(result.source.line)},
                      {"steps", fmt::to_string(result.steps)},
                      {"checks", fmt::to_string(result.checks)},
                      {"checks_not_run", fmt::to_string(result.checks_not_run)},
                      {"failures", json_lines(result.failures)},
                      {"expected_failures", json_lines(result.expected_failures)},
                      {"warnings", json_lines(result.warnings)},
                      {"rules", json_lines(result.rules)},
                      {"redistributions", json_lines(result.moves)},
                      {"traffic", json_lines(result.traffic)},
                      {"memory", json_lines(result.memory)}});
}

}  // namespace

std::string json_report(const Report& report) {
  return json_object({{"version", "1"},
                      {"passed", fmt::to_string(report.passed())},
                      {"backend", json_quote(report.backend)},
                      {"seed", fmt::to_string(report.seed)},
                      {"errors", json_strings(report.errors)},
                      {"scenarios", json_lines(report.scenarios, "  ")}}) +
         "\n";
}

}  // namespace shardsim::internal
