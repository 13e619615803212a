// The judges, on float8 and the small integers. tests/python compares their arithmetic with PyTorch's.
#include <fmt/format.h>

#include <string>

#include "tests/support/catch.hpp"
#include "tests/support/short_steps.hpp"

namespace shardsim::internal {
namespace {

/// A tensor-parallel product whose result goes through `dtype`, and then `rest`.
std::string verdict_after_product(const std::string& dtype, double scale, const std::string& rest) {
  return first_failure(run_text(fmt::format(R"j({{"mesh": {{"shape": [3], "names": ["tp"]}}, "strict": true,
    "tensors": {{"x": {{"shape": [24, 30], "placements": "S(1)", "requires_grad": true}},
                 "w": {{"shape": [30, 16], "placements": "S(0)"}}, "v": {{"shape": [16, 9], "placements": "S(1)"}}}},
    "steps": [{{"op": "mm", "in": ["x", "w"], "out": "y"}},
              {{"op": "mul", "in": ["y"], "args": {{"other": {}}}, "out": "scaled"}},
              {{"op": "to", "in": ["scaled"], "args": {{"dtype": "{}"}}, "out": "small"}},
              {{"op": "to", "in": ["small"], "args": {{"dtype": "float32"}}, "out": "wide"}}, {}]}})j",
                                            scale, dtype, rest)));
}

TEST_CASE("a cast through float8 fails no right program, and hides no wrong one", "[dtypes]") {
  const std::string dtype = GENERATE("float8_e4m3fn", "float8_e5m2");
  const auto divided_by = [](double scale) {
    return fmt::format(
        R"({{"op": "div", "in": ["wide"], "args": {{"other": {}}}, "out": "z", "expect": {{"equals": "y"}}}})", scale);
  };
  CHECK(verdict_after_product(dtype, 8, divided_by(8)) == "none");
  CHECK_THAT(verdict_after_product(dtype, 8, divided_by(8.1)), mentions("expectation at z"));
  CHECK_THAT(verdict_after_product(dtype, 1e5, divided_by(1e5)), mentions("expectation at z"));
  CHECK(verdict_after_product(dtype, 8, R"({"op": "mm", "in": ["wide", "v"], "out": "z"},
    {"op": "sum", "in": ["z"], "out": "loss"}, {"op": "backward", "in": ["loss"]})") == "none");
}

TEST_CASE("a recorded value must be the very float8 that the cast gives", "[dtypes]") {
  const auto verdict = [](const char* dtype, const char* data) {
    return first_failure(run_text(fmt::format(R"j({{"mesh": {{"shape": [2]}}, "strict": true,
      "tensors": {{"x": {{"shape": [3], "placements": "P(sum)", "data": [17.5, 100, 1000]}}}},
      "steps": [{{"op": "to", "in": ["x"], "args": {{"dtype": "float8_e4m3fn"}}, "out": "small"}},
                {{"op": "to", "in": ["small"], "args": {{"dtype": "{}"}}, "out": "y", "expect": {{"data": {}}}}}]}})j",
                                              dtype, data)));
  };
  const char* const dtype = GENERATE("float32", "float8_e4m3fn");
  CHECK(verdict(dtype, "[18, 96, 448]") == "none");
  CHECK_THAT(verdict(dtype, "[16, 96, 448]"), mentions("expectation at y"));
  CHECK_THAT(verdict(dtype, "[18, 96, 1000]"), mentions("expectation at y"));
}

TEST_CASE("the pieces of a small integer are added before it is widened", "[dtypes]") {
  const char* const dtype = GENERATE("int8", "uint8", "int16");
  const ScenarioResult result = run_text(fmt::format(R"j({{"mesh": {{"shape": [3]}}, "strict": true,
    "tensors": {{"a": {{"shape": [5, 30], "dtype": "{0}", "placements": "S(1)", "range": [90, 128]}},
                 "b": {{"shape": [30, 4], "dtype": "{0}", "placements": "S(0)", "range": [0, 128]}},
                 "c": {{"shape": [5, 4], "dtype": "int32"}}}},
    "steps": [{{"op": "mm", "in": ["a", "b"], "out": "y", "expect": {{"placements": "P(sum)"}}}},
              {{"op": "sum", "in": ["y"], "out": "total"}}, {{"op": "mul", "in": ["y", "c"], "out": "product"}},
              {{"op": "to", "in": ["y"], "args": {{"dtype": "float32"}}, "out": "wide"}}]}})j",
                                                     dtype));
  CHECK(first_failure(result) == "none");
}

TEST_CASE("all of an empty uint8 shard is 1", "[dtypes]") {
  CHECK(first_finding(run_on_line(3, "'X': {'shape': [2], 'dtype': 'uint8', 'placements': 'S(0)', 'data': [7, 0]}",
                                  R"({'op': 'to_local', 'in': 'X', 'out': 'x'},
       {'op': 'all', 'in': 'x', 'out': 'y', 'expect': {'dtype': 'uint8', 'shards': [[1], [0], [1]]}})")) == "clean");
}

TEST_CASE("a float8 factor may be cut into single elements", "[dtypes]") {
  CHECK(first_finding(run_on_line(
            2, R"j('x': {'shape': [2, 2], 'dtype': 'float8_e4m3fn', 'placements': 'S(1)', 'data': [1, 2, 3, 4]},
    's': {'shape': [2], 'dtype': 'float8_e4m3fn', 'placements': 'S(0)', 'data': [2, 4]})j",
            "{'op': 'mul', 'in': ['x', 's'], 'out': 'y', 'expect': {'data': [2, 8, 6, 16]}}")) == "clean");
}

TEST_CASE("cumprod refuses to run in bool", "[dtypes]") {
  CHECK_THROWS_WITH(run_on_line(2, "'x': {'shape': [2]}",
                                "{'op': 'cumprod', 'in': 'x', 'out': 'y', 'args': {'dim': 0, 'dtype': 'bool'}}"),
                    mentions("test.json:") && mentions("not implemented for bool"));
}

TEST_CASE("rules on narrow dtypes are decided as their arithmetic has it", "[dtypes]") {
  const char* const dtype = GENERATE("int8", "uint8", "int16");
  CAPTURE(dtype);
  CHECK(first_failure(run_text(fmt::format(R"j({{"rules": [
    {{"op": "add", "inputs": [{0}, {0}], "claims": ["P(sum), P(sum) -> P(sum)", "S(0), S(0) -> S(0)"],
      "expect": {{"P(sum), R -> P(sum)": "invalid"}}}},
    {{"op": "mul", "inputs": [{0}, {0}], "claims": ["P(sum), R -> P(sum)", "P(product), P(product) -> P(product)"]}},
    {{"op": "maximum", "inputs": [{0}, {0}], "claims": ["P(max), P(max) -> P(max)", "P(min), R -> P(min)"],
      "expect": {{"P(sum), R -> P(sum)": "invalid"}}}},
    {{"op": "sum", "inputs": [{0}], "claims": ["S(0) -> P(sum)"], "expect": {{"P(sum) -> P(sum)": "invalid"}}}},
    {{"op": "any", "inputs": [{0}], "claims": ["S(0) -> P(max)"]}},
    {{"op": "to", "inputs": [{0}], "args": {{"dtype": "float32"}}, "claims": ["P(max) -> P(max)"],
      "expect": {{"P(sum) -> P(sum)": "invalid"}}}},
    {{"op": "to", "inputs": [{{"shape": ["n"], "dtype": "int32"}}], "args": {{"dtype": "{1}"}},
      "claims": ["P(sum) -> P(sum)"], "expect": {{"P(max) -> P(max)": "invalid"}}}}]}})j",
                                           fmt::format(R"({{"shape": ["n"], "dtype": "{}"}})", dtype), dtype))) ==
        "none");
}

TEST_CASE("rules on float8 allow for its rounding, are not proved through saturation, and need a kernel", "[dtypes]") {
  CHECK(first_failure(run_text(R"j({"rules": [
    {"op": "to", "inputs": [["n"]], "args": {"dtype": "float8_e4m3fn"}, "claims": ["S(0) -> S(0)", "P(max) -> P(max)"],
     "expect": {"P(max) -> P(min)": "invalid", "R -> P(sum)": "invalid"}},
    {"op": "to", "inputs": [["n"]], "args": {"dtype": "float8_e5m2"}, "claims": ["P(sum) -> P(sum)"], "expect": {"R -> P(sum)": "invalid"}},
    {"op": "t", "inputs": [{"shape": ["m", "n"], "dtype": "float8_e5m2"}], "claims": ["S(0) -> S(1)"],
     "expect": {"S(0) -> S(0)": "invalid"}}]})j")) == "none");
  const std::string saturating = R"j({"rules": [{"op": "to", "inputs": [["n"]], "args": {"dtype": "float8_e4m3fn"},
    "claims": ["P(sum) -> P(sum)"]}]})j";
  CHECK_THAT(first_failure(run_text(saturating, {.require_proof = true})), mentions("saturates"));
  CHECK_THROWS_WITH(run_text(R"j({"rules": [{"op": "exp", "inputs": [{"shape": ["n"], "dtype": "float8_e5m2"}],
    "claims": ["S(0) -> S(0)"]}]})j"),
                    mentions("exp is not implemented for float8_e5m2"));
}

}  // namespace
}  // namespace shardsim::internal
