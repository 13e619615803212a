// Rules that steps force at real sizes, with no data.
#include "sim/report/formats.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

/// One step on `tensors`, which are x and perhaps y, on 16,384 ranks. Single quotes stand for double ones.
ScenarioResult force(const std::string& tensors, const std::string& step, bool require_proof = false,
                     const std::string& mesh = "[2048, 8]") {
  std::string text = fmt::format(
      "{{'mesh': {{'shape': {}}}, 'ops': {{'f': {{'in': 'x', 'out': 'y', 'steps': [{{'op': 'neg', 'in': 'x', 'out': "
      "'y'}}, "
      "{{'op': 'view', 'in': 'y', 'out': 'y', 'args': {{'size': [-1, 4096]}}}}]}}}}, 'tensors': {{{}}}, 'steps': "
      "[{{'in': [{}], 'out': 'z', {}}}]}}",
      mesh, tensors, tensors.find("'y'") == std::string::npos ? "'x'" : "'x', 'y'", step);
  std::ranges::replace(text, '\'', '"');
  return run_text(text, {.shapes_only = true, .require_proof = require_proof});
}

/// "proved/tested/neither", of a run that passes.
std::string counts_of(const ScenarioResult& result) {
  const auto [proved, tested, unchecked] = result.forced_rules;
  return result.passed() ? fmt::format("{}/{}/{}", proved, tested, unchecked) : first_failure(result);
}

const std::string wide = "'x': {'shape': [1048576, 16384], 'placements': ['S(0)', 'S(1)']}";
const std::string pending = "'x': {'shape': [1048576, 16384], 'placements': ['S(0)', 'P(sum)']}";
const std::string tokens = "'x': {'shape': [2048, 8192, 4096], 'placements': ['S(0)', 'S(1)']}";
const std::string scores =
    "'x': {'shape': [1048576, 128256], 'placements': ['S(0)', 'R']}, 'y': {'shape': [1048576], 'dtype': 'int64', "
    "'placements': ['S(0)', 'R']";

}  // namespace

TEST_CASE("A right forced rule is proved at its real sizes", "[proof]") {
  CHECK(counts_of(force(wide + ", 'y': {'shape': [16384, 53248], 'placements': ['R', 'S(0)']}",
                        "'op': 'mm', 'rule': '[S(0), S(1)], [R, S(0)] -> [S(0), P(sum)]'", true)) == "1/0/0");
  CHECK(counts_of(force(wide, "'op': 'mean', 'rule': '[S(0), S(1)] -> [P(avg), P(avg)]'", true)) == "1/0/0");
  CHECK(counts_of(force("'x': {'shape': [4096, 8192], 'placements': ['S(0)', 'S(1)']}",
                        "'op': 'flatten', 'rule': '[S(0), S(1)] -> [S(0), _S(0, 2)]'", true)) == "1/0/0");
  CHECK(counts_of(force(scores + ", 'range': [0, 128256]}",
                        "'op': 'cross_entropy', 'rule': '[S(0), R], [S(0), R] -> [P(avg), R]'", true)) == "1/0/0");
  // A mesh dimension of one rank has no pieces.
  CHECK(counts_of(force(pending, "'op': 'relu', 'rule': '[S(0), P(sum)] -> [S(0), P(sum)]'", true, "[2048, 1]")) ==
        "1/0/0");
}

TEST_CASE("A wrong forced rule fails with no data, and shows a counterexample", "[proof]") {
  CHECK_THAT(counts_of(force(pending, "'op': 'gelu', 'rule': '[S(0), P(sum)] -> [S(0), P(sum)]'")),
             mentions("value_mismatch at z") && mentions("one device gives") && mentions("gelu is not linear"));
  CHECK_THAT(counts_of(force(wide, "'op': 'softmax', 'args': {'dim': 1}, 'rule': '[S(0), S(1)] -> [S(0), S(1)]'")),
             mentions("value_mismatch"));
  CHECK_THAT(counts_of(force(wide, "'op': 'sum', 'args': {'dim': 1}, 'rule': '[S(0), S(1)] -> [S(0), R]'")),
             mentions("mismatch at z"));
  CHECK_THAT(counts_of(force(wide, "'op': 'tril', 'rule': '[S(0), S(1)] -> [S(0), S(1)]'")),
             mentions("value_mismatch"));
  CHECK_THAT(counts_of(force("'x': {'shape': [1048577, 64], 'placements': ['S(0)', 'R']}",
                             "'op': 'mean', 'rule': '[S(0), R] -> [P(avg), R]'")),
             mentions("value_mismatch"));
  CHECK_THAT(counts_of(force(scores + "}", "'op': 'cross_entropy', 'rule': '[S(0), R], [S(0), R] -> [P(avg), R]'")),
             mentions("value_mismatch") && mentions("-100"));
  CHECK_THAT(counts_of(force("'x': {'shape': [4096, 8192], 'placements': ['S(0)', 'S(1)']}",
                             "'op': 'flatten', 'rule': '[S(0), S(1)] -> [S(0), S(0)]'")),
             mentions("value_mismatch") && mentions("where the rule puts element"));
  CHECK_THAT(counts_of(force(pending, "'op': 'flatten', 'rule': '[S(0), P(sum)] -> [S(0), R]'")),
             mentions("does not turn P(sum) into R"));
}

TEST_CASE("Small shapes keep what makes a forced rule wrong", "[proof]") {
  const std::vector<std::pair<std::string, std::string>> wrong{
      {"'x': {'shape': [4100000], 'placements': ['_S(0, 4)']}",
       "'op': 'cumsum', 'args': {'dim': 0}, 'rule': '_S(0, 4) -> _S(0, 4)'"},
      {"'x': {'shape': [4100004], 'placements': ['_S(0, 4)']}", "'op': 'mean', 'rule': '_S(0, 4) -> P(avg)'"},
      {"'x': {'shape': [8192, 8192], 'placements': ['S(0)']}",
       "'op': 'triu', 'args': {'diagonal': -128}, 'rule': 'S(0) -> S(0)'"},
      {"'x': {'shape': [8, 8192, 4096], 'placements': ['P(sum)']}",
       "'op': 'rms_norm', 'args': {'normalized_shape': [4096]}, 'rule': 'P(sum) -> P(sum)'"},
      {"'x': {'shape': [128256, 4096], 'placements': ['S(0)']}, 'y': {'shape': [8, 8192], 'dtype': 'int64', 'range': "
       "[0, 128256]}",
       "'op': 'embedding', 'rule': 'S(0), R -> P(sum)'"},
      {"'x': {'shape': [8, 8192, 4096], 'placements': ['P(max)']}", "'op': 'f', 'rule': 'P(max) -> P(max)'"}};
  for (const auto& [tensors, step] : wrong) {
    INFO(step);
    CHECK_THAT(counts_of(force(tensors, step, false, "[8]")), mentions("value_mismatch at z"));
  }
  // Right only because its shift is a multiple of each shard.
  CHECK(counts_of(force("'x': {'shape': [64, 65536], 'placements': ['S(0)']}",
                        "'op': 'roll', 'args': {'shifts': 64, 'dims': 0}, 'rule': 'S(0) -> S(0)'", false, "[8]")) ==
        "0/1/0");
}

TEST_CASE("A forced rule may rest on what earlier steps make of its inputs", "[proof]") {
  const auto counts_after = [](const std::string& steps) {
    std::string text =
        "{'mesh': {'shape': [512]}, 'tensors': {'x': {'shape': [65536, 4096], 'placements': 'S(0)'}, "
        "'t': {'shape': [65536, 2], 'dtype': 'int32', 'range': [0, 4096], 'placements': 'S(0)'}}, 'steps': [" +
        steps + "]}";
    std::ranges::replace(text, '\'', '"');
    return counts_of(run_text(text, {.shapes_only = true}));
  };
  const std::string largest =
      "{'op': 'linalg_vector_norm', 'in': 'a', 'out': 'b', 'args': {'ord': 'inf'}, 'rule': 'P(max) -> P(max)'}";
  CHECK(counts_after(
            "{'op': 'linalg_vector_norm', 'in': 'x', 'out': 'a', 'args': {'ord': 'inf'}, 'rule': 'S(0) -> P(max)'}, " +
            largest) == "2/0/0");
  CHECK(counts_after("{'op': 'linalg_vector_norm', 'in': 'x', 'out': 'a', 'rule': 'R -> R'}, " + largest) == "2/0/0");
  CHECK_THAT(counts_after("{'op': 'amax', 'in': 'x', 'out': 'a', 'rule': 'S(0) -> P(max)'}, " + largest),
             mentions("value_mismatch at b"));
  CHECK_THAT(counts_after("{'op': 'square', 'in': 'x', 'out': 'a'}, {'op': 'sum', 'in': 'a', 'out': 'a'}, "
                          "{'op': 'sqrt', 'in': 'a', 'out': 'b', 'rule': 'P(sum) -> P(sum)'}"),
             mentions("value_mismatch at b") && !mentions("nan"));
  CHECK(counts_after("{'op': 'select', 'in': 't', 'out': 'a', 'args': {'dim': 1, 'index': 1}}, {'op': 'to', 'in': 'a', "
                     "'out': 'a', 'args': {'dtype': 'int64'}}, "
                     "{'op': 'cross_entropy', 'in': ['x', 'a'], 'out': 'b', 'rule': 'S(0), S(0) -> P(avg)'}") ==
        "1/0/0");
}

TEST_CASE("A forced rule with no proof is tested on small shapes, or said to be neither", "[proof]") {
  const std::string counts = "'x': {'shape': [1048576, 16384], 'dtype': 'int32', 'placements': ['S(0)', 'P(sum)']}";
  const std::string sum = "'op': 'sum', 'rule': '[S(0), P(sum)] -> [P(sum), P(sum)]'";
  const ScenarioResult tested = force(counts, sum);
  CHECK(counts_of(tested) == "0/1/0");
  CHECK(tested.warnings.empty());
  CHECK_THAT(describe_checked(tested, {}), mentions("1 forced rule: 0 proved, 1 tested and 0 neither"));
  CHECK_THAT(json_report({"sim", 0, {tested}}), mentions(R"("forced_rules")") && mentions(R"("tested": 1)"));
  CHECK_THAT(counts_of(force(counts, sum, true)), mentions("weak_check at z") && mentions("is only tested"));

  CHECK(counts_of(force("'x': {'shape': [8192, 8192], 'placements': ['S(0)']}",
                        "'op': 'tril', 'args': {'diagonal': 4096}, 'rule': 'S(0) -> S(0)'", false, "[8]")) == "0/0/1");
  const ScenarioResult neither = force(tokens, "'op': 'f', 'rule': '[S(0), S(1)] -> [S(0), S(0)]'");
  CHECK(counts_of(neither) == "0/0/1");
  CHECK_THAT(neither.warnings.at(0).message, mentions("neither proved nor tested") && mentions("past the limit"));
}

}  // namespace shardsim::internal
