// What the one-device check lets pass, what it catches, and what it then says.
#include <fmt/format.h>

#include "sim/report/formats.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

std::string first_failure(const std::string& json) {
  const ScenarioResult result = run_text(json);
  if (result.passed()) return "";
  return fmt::format("{} at {}: {}", name_of(result.failures[0].kind), result.failures[0].at,
                     result.failures[0].message);
}

/// A product of 4,096 terms over 8 ranks, whose elements are about 64 in size. The last rank multiplies its piece by
/// `scale` and adds `error` to one element; one device, which sees all of `is_sound`, does neither.
std::string spoiled_product(std::string_view dtype, double scale, double error) {
  return fmt::format(R"json({{"mesh": {{"shape": [8]}},
    "ops": {{"spoiled_mm": {{"in": ["a", "b", "is_sound", "error"], "out": "y", "steps": [
      {{"op": "mm", "in": ["a", "b"], "out": "right"}},
      {{"op": "add", "in": ["error", "right"], "args": {{"alpha": {1}}}, "out": "wrong"}},
      {{"op": "any", "in": ["is_sound"], "out": "keeps"}},
      {{"op": "where", "in": ["keeps", "right", "wrong"], "out": "y"}}]}}}},
    "tensors": {{
      "a": {{"shape": [2, 4096], "dtype": "{0}", "placements": ["S(1)"]}},
      "b": {{"shape": [4096, 2], "dtype": "{0}", "placements": ["S(0)"]}},
      "is_sound": {{"shape": [8], "dtype": "bool", "placements": ["S(0)"], "data": [1, 1, 1, 1, 1, 1, 1, 0]}},
      "error": {{"shape": [2, 2], "dtype": "{0}", "data": [0, 0, {2}, 0]}}}},
    "steps": [
      {{"op": "mm", "in": ["a", "b"], "out": "plain", "expect": {{"placements": ["P(sum)"]}}}},
      {{"op": "redistribute", "in": ["plain"], "args": {{"placements": ["R"]}}, "out": "reduced"}},
      {{"op": "spoiled_mm", "in": ["a", "b", "is_sound", "error"], "out": "y",
        "rule": "S(1), S(0), S(0), R -> P(sum)"}}]}})json",
                     dtype, scale, error);
}

/// Calls `op` on `x`, which has `size` rows and columns and is sharded over 4 ranks, and differentiates the result.
std::string sharded_call(int size, std::string_view placement, std::string_view call) {
  return fmt::format(R"({{"mesh": {{"shape": [4]}},
    "tensors": {{"x": {{"shape": [{0}, {0}], "placements": ["{1}"], "requires_grad": true}},
                 "index": {{"shape": [{0}], "dtype": "int64", "range": [0, {0}]}}}},
    "steps": [{{{2}, "out": "y"}},
              {{"op": "sum", "in": ["y"], "out": "loss"}},
              {{"op": "backward", "in": ["loss"]}}]}})",
                     size, placement, call);
}

}  // namespace

TEST_CASE("A long bfloat16 product passes, and fails without one rank's piece", "[program][tolerance]") {
  CHECK(first_failure(spoiled_product("bfloat16", 1, 0)) == "");
  CHECK_THAT(first_failure(spoiled_product("bfloat16", 0, 0)), mentions("value_mismatch at y"));
}

TEST_CASE("An error of 1% in one element of a long float32 product fails", "[program][tolerance]") {
  CHECK(first_failure(spoiled_product("float32", 1, 0)) == "");
  CHECK_THAT(first_failure(spoiled_product("float32", 1, 0.64)),
             mentions("value_mismatch at y") && mentions("element [1, 0]") && mentions("1 of 4"));
}

TEST_CASE("A failure names its usual cause", "[program][tolerance]") {
  const auto forced_sum = [](std::string_view rule) {
    return first_failure(
        fmt::format(R"({{"mesh": {{"shape": [4], "names": ["tp"]}}, "tensors": {{"x": {{"shape": [8, 3]}}}},
      "steps": [{{"op": "sum", "in": ["x"], "args": {{"dim": 0}}, "out": "y", "rule": "{}"}}]}})",
                    rule));
  };
  CHECK_THAT(forced_sum("S(0) -> R"), mentions("declared R, but the pieces sum to the right value"));
  CHECK_THAT(forced_sum("R -> P(sum)"), mentions("too large by the size of tp"));
}

TEST_CASE("Ops along a sharded dimension only reduce, forward and backward", "[program][propagation]") {
  const int size = GENERATE(8, 7, 2);
  const std::string_view call =
      GENERATE(R"("op": "embedding", "in": ["x", "index"])", R"("op": "cross_entropy", "in": ["x", "index"])",
               R"("op": "cross_entropy", "in": ["x", "index"], "args": {"ignore_index": 1, "label_smoothing": 0.1})",
               R"("op": "linalg_vector_norm", "in": ["x"])",
               R"("op": "linalg_vector_norm", "in": ["x"], "args": {"ord": "inf"})",
               R"("op": "linalg_vector_norm", "in": ["x"], "args": {"ord": -1})", R"("op": "mean", "in": ["x"])",
               R"("op": "amax", "in": ["x"])", R"("op": "min", "in": ["x"])", R"("op": "var", "in": ["x"])",
               R"("op": "log_softmax", "in": ["x"], "args": {"dim": 1})");
  const std::string_view placement = GENERATE("S(0)", "S(1)");
  CAPTURE(size, call, placement);
  const ScenarioResult result = run_text(sharded_call(size, placement, call));
  CHECK(result.passed());
  for (const Traffic& traffic : result.traffic) CHECK(traffic.collective == "all_reduce");
}

TEST_CASE("A norm of negative order has a gradient at a sharded zero", "[program][propagation]") {
  CHECK(first_failure(R"json({"mesh": {"shape": [2]},
    "tensors": {"x": {"shape": [3], "placements": ["S(0)"], "data": [1, 0, 2], "requires_grad": true}},
    "steps": [{"op": "linalg_vector_norm", "in": ["x"], "args": {"ord": -1}, "out": "y"},
              {"op": "backward", "in": ["y"]}]})json") == "");
}

TEST_CASE("Rounding that a cancellation inside an op leaves in a gradient passes", "[program][tolerance]") {
  const std::string_view dtype = GENERATE("float32", "float64", "bfloat16");
  const std::string_view op = GENERATE("softmax", "log_softmax");
  const uint64_t seed = GENERATE(1, 2, 3, 4, 5, 6, 7, 8);
  CHECK(first_failure(fmt::format(R"json({{"seed": {1}, "mesh": {{"shape": [3]}},
    "tensors": {{"x": {{"shape": [4], "dtype": "{0}", "placements": ["S(0)"], "data": [0, 14, 1, -1], "requires_grad": true}},
                 "weights": {{"shape": [4], "dtype": "{0}"}}}},
    "steps": [{{"op": "{2}", "in": ["x"], "args": {{"dim": 0}}, "out": "y"}},
              {{"op": "dot", "in": ["y", "weights"], "out": "loss"}},
              {{"op": "backward", "in": ["loss"]}}]}})json",
                                  dtype, seed, op)) == "");
}

TEST_CASE("Views keep their shards", "[program][propagation]") {
  CHECK(first_failure(R"json({"mesh": {"shape": [2, 2]},
    "tensors": {"x": {"shape": [4, 6, 5], "placements": ["S(0)", "S(1)"]},
                "uneven": {"shape": [5, 6], "placements": ["S(0)", "S(0)"]}},
    "steps": [
      {"op": "view", "in": ["x"], "args": {"size": [24, 5]}, "out": "rows", "expect": {"collectives": {}}},
      {"op": "view", "in": ["rows"], "args": {"size": [4, 6, 5]}, "out": "back",
       "expect": {"placements": ["S(0)", "S(1)"], "equals": "x", "collectives": {}}},
      {"op": "flatten", "in": ["x"], "args": {"start_dim": 1}, "out": "columns",
       "expect": {"placements": ["S(0)", "S(1)"], "collectives": {}}},
      {"op": "view", "in": ["uneven"], "args": {"size": [1, 5, 2, 3]}, "out": "heads",
       "expect": {"placements": ["S(1)", "S(1)"], "collectives": {}}}]})json") == "");
}

TEST_CASE("Integers past 2^53 stay exact", "[program][tolerance]") {
  const auto reduced = [](std::string_view op, int64_t wanted) {
    return first_failure(fmt::format(R"json({{"mesh": {{"shape": [4]}},
      "tensors": {{"x": {{"shape": [3], "dtype": "int64", "placements": ["S(0)"],
                          "data": [9007199254740992, 9007199254740993, 2]}}}},
      "steps": [{{"op": "{}", "in": ["x"], "out": "y", "expect": {{"data": {}}}}}]}})json",
                                     op, wanted));
  };
  CHECK(reduced("sum", 18014398509481987) == "");
  CHECK(reduced("amax", 9007199254740993) == "");
  CHECK(reduced("argmax", 1) == "");
  CHECK_THAT(reduced("amax", 9007199254740992), mentions("expectation at y"));
}

TEST_CASE("Every counterexample of the validator fails when it is run", "[program][rules]") {
  const std::string op = GENERATE("relu", "add", "div", "mean", "amax", "argmax", "softmax", "mm", "embedding",
                                  "cross_entropy", "view", "split", "sort", "gather", "remainder", "expand");
  RuleEntry entry = usual_entry(op);
  for (const Rule& rule : rules::Validator(entry.problem).candidates(rules::discovered_partials))
    entry.statements.push_back({rule});
  int replayed = 0;
  for (const RuleVerdict& verdict : RuleCheck(entry).run({.all_counterexamples = true}).verdicts) {
    if (verdict.verdict == "always") continue;
    INFO(op << ": " << verdict.rule << "\n" << counterexample_text(verdict));
    CHECK_FALSE(run_text(counterexample_text(verdict)).passed());
    ++replayed;
  }
  CHECK(replayed > 0);
}

}  // namespace shardsim::internal
