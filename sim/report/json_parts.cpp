#include "sim/report/json_parts.hpp"

#include <cmath>

#include "core/ops/composition.hpp"
#include "sim/model/rule_problem.hpp"
#include "sim/report/formats.hpp"

namespace shardsim::internal {
namespace {

Json step_json(const Composition::Call& call) {
  Json step{{"op", call.op->name}, {"in", call.inputs}, {"out", call.outputs}};
  const Args stated = rules::stated_args(*call.op, rules::widened(*call.op, call.args));
  if (!stated.entries().empty()) step["args"] = stated;
  return step;
}

void define(const Op& op, Json& definitions) {
  if (!op.composition || definitions.contains(op.name)) return;
  for (const Composition::Call& call : op.composition->calls) define(*call.op, definitions);
  definitions[op.name] = {{"in", op.composition->inputs},
                          {"out", op.composition->outputs},
                          {"steps", json_list(op.composition->calls, step_json)}};
}

Json tensor_json(const Replay::Input& input) {
  Json tensor{{"shape", input.shape}, {"dtype", name_of(input.dtype)}, {"placements", input.placements}};
  if (input.shards.empty()) {
    tensor["data"] = input.data;
  } else {
    tensor["shards"] = input.shards;
  }
  return tensor;
}

std::vector<std::string> numbered(const std::string& name, size_t count) {
  std::vector<std::string> names(count, name);
  for (size_t i = 0; i < count && count > 1; ++i) names[i] += std::to_string(i);
  return names;
}

}  // namespace

Json counterexample_json(const RuleVerdict& verdict) {
  const Replay& replay = *verdict.counterexample;
  Json scenario{{"name", fmt::format("counterexample to {}: {}", verdict.call, verdict.rule)},
                {"mesh", {{"shape", replay.mesh}}}};
  if (replay.op->composition) define(*replay.op, scenario["ops"]);
  const Composition::Call call{replay.op, numbered("x", replay.inputs.size()), numbered("y", replay.output_count),
                               replay.args};
  for (size_t i = 0; i < call.inputs.size(); ++i) scenario["tensors"][call.inputs[i]] = tensor_json(replay.inputs[i]);
  scenario["steps"].emplace_back(step_json(call))["rule"] = verdict.rule;
  return scenario;
}

std::string counterexample_text(const RuleVerdict& verdict) { return on_one_line(counterexample_json(verdict)); }

Json bytes_by_use(const BytesByUse& bytes) {
  Json object = Json::object();
  for (size_t use = 0; use < bytes.size(); ++use) object[std::string(memory_use_names[use])] = byte_count(bytes[use]);
  return object;
}

Json byte_count(double bytes) {
  return bytes < 0x1p64 ? Json(static_cast<uint64_t>(std::nearbyint(bytes))) : Json(bytes);
}

}  // namespace shardsim::internal
