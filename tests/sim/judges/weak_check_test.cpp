// Passes that are worth less than they look, the one-rank twin, and what a failure gives as its cause.
#include <fmt/format.h>

#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

/// On 2 ranks, `X` is sharded by rows, `P` is pending a sum and `B` is a replicated row; `x`, `p` and `b` are their
/// parts.
ScenarioResult run_steps(std::string_view steps, std::string_view keys = "", RunSettings settings = {}) {
  return run_text(fmt::format(R"json({{"mesh": {{"shape": [2], "names": ["dp"]}}, {}
    "tensors": {{"X": {{"shape": [4, 3], "placements": "S(0)"}}, "P": {{"shape": [4, 3], "placements": "P(sum)"}},
                "B": {{"shape": [3]}}}},
    "steps": [{{"op": "to_local", "in": "X", "out": "x"}}, {{"op": "to_local", "in": "P", "out": "p"}},
              {{"op": "to_local", "in": "B", "out": "b"}}, {}]}})json",
                              keys, steps),
                  settings);
}

/// Of a scenario that passes.
std::string weak_checks(std::string_view steps, std::string_view keys = "", RunSettings settings = {}) {
  const ScenarioResult result = run_steps(steps, keys, settings);
  CHECK(first_failure(result) == "none");
  std::string text;
  for (const Warning& warning : result.warnings) {
    CHECK(warning.kind == WarningKind::WeakCheck);
    text += warning.message + "\n";
  }
  return text;
}

std::string mean_of_rows(std::string_view divisor, std::string_view more = "") {
  return fmt::format(
      R"({{"op": "mean", "in": "x", "out": "m", "args": {{"dim": 0}}}}, {{"op": "all_reduce", "in": "m", "out": "m"}},
    {{"op": "group_size", "out": "n"}}, {{"op": "div", "out": "m", {}}}, {{"op": "from_local", "in": "m", "out": "y"{}}})",
      divisor, more);
}

}  // namespace

TEST_CASE("a comparison that could have seen nothing is a weak check") {
  const std::string nans =
      R"({"op": "full_like", "in": "X", "out": "a", "args": {"fill_value": "nan"}}, {"op": "neg", "in": "a", "out": "c"})";
  CHECK(weak_checks(nans) == "a: NaN was compared with NaN, which shows nothing\n");
  CHECK(weak_checks(R"({"op": "log", "in": "X", "out": "some_are_nan"})").empty());
  CHECK(weak_checks(R"({"op": "zeros_like", "in": "X", "out": "z"})").empty());

  const std::string small =
      R"({"op": "full_like", "in": "B", "out": "s", "args": {"fill_value": 1e-7}, "expect": {"data": [)";
  CHECK(weak_checks(small + "1e-7, 1e-7, 1e-7]}}").empty());
  CHECK_THAT(weak_checks(small + "2e-7, 2e-7, 2e-7]}}"), mentions("too small for the usual tolerance"));
  CHECK_THAT(weak_checks(small + "1e-7, 1e-7, 1e-7]}}", R"("tolerance": {"atol": 1e-6},)"), mentions("off by a tenth"));
  CHECK(weak_checks(small + "1e-7, 1e-7, 1e-7]}}", R"("tolerance": {"atol": 1e-9},)").empty());
}

TEST_CASE("an expect that cannot fail is a weak check, also with shapes only") {
  const RunSettings settings{.shapes_only = GENERATE(false, true)};
  CHECK_THAT(weak_checks(R"({"op": "check", "in": "X", "expect": {"collectives": {}}})", "", settings),
             mentions("cannot fail"));
  CHECK_THAT(weak_checks(R"({"op": "neg", "in": "X", "out": "y", "expect": {}})", "", settings),
             mentions("says nothing"));
  CHECK(weak_checks(R"({"op": "neg", "in": "X", "out": "y", "expect": {"collectives": {}}})", "", settings).empty());
}

TEST_CASE("strict makes each weak check a failure at its step") {
  const std::string steps = R"({"op": "relu", "in": "x", "out": "r"}, {"op": "neg", "in": "r", "out": "unused"})";
  CHECK_THAT(weak_checks(steps), mentions("unused: this result of per-rank code is compared with nothing"));
  const ScenarioResult strict = run_steps(steps, R"("strict": true,)");
  REQUIRE(strict.failures.size() == 1);
  CHECK_THAT(first_failure(strict), mentions("weak_check at unused"));
  CHECK(strict.failures[0].source.line == 5);
  CHECK(strict.warnings.empty());
  CHECK(run_steps(steps, R"("strict": true, "expect_failure": {"kind": "weak_check"},)").passed());
  CHECK_THAT(first_failure(run_steps(steps, R"("expect_failure": {"kind": "weak_check"},)")),
             mentions(R"(only with "strict")"));
}

TEST_CASE("the twin checks a result of per-rank code that nothing else does") {
  CHECK(weak_checks(mean_of_rows(R"("in": ["m", "n"])")).empty());
  const std::string hard_coded = R"("in": "m", "args": {"other": 2})";
  CHECK_THAT(weak_checks(mean_of_rows(hard_coded)), mentions("y: ") && mentions("when the program runs on one rank"));
  CHECK(weak_checks(mean_of_rows(hard_coded) +
                    R"(, {"op": "neg", "in": "y", "out": "z"}, {"op": "neg", "in": "X", "out": "a"},
    {"op": "mean", "in": "a", "out": "a", "args": {"dim": 0}, "expect": {"equals": "z"}})")
            .empty());
  CHECK(weak_checks(mean_of_rows(hard_coded), "", {.reference = false}).empty());

  const std::string expected = R"(, "expect": {"as_one_rank": true})";
  CHECK(weak_checks(mean_of_rows(R"("in": ["m", "n"])", expected)).empty());
  CHECK_THAT(first_failure(run_steps(mean_of_rows(R"("in": "m", "args": {"other": 1.5})", expected))),
             mentions("expectation at y") && mentions("on one rank"));
}

TEST_CASE("what the twin cannot run stops only what depends on it") {
  const std::string obstacle = GENERATE(
      R"({"op": "view", "in": "x", "out": "v", "args": {"shape": [2, 3]}})",
      R"({"op": "neg", "in": "x", "out": "v", "when": {"ranks": [0]}}, {"op": "abs", "in": "x", "out": "v", "when": {"ranks": [1]}})",
      R"({"op": "isend", "in": "x", "out": "s", "args": {"shift": 1}}, {"op": "recv", "out": "v", "args": {"shift": 1, "shape": [2, 3]}},
         {"op": "wait"})");
  const std::string found =
      weak_checks(obstacle + R"json(, {"op": "from_local", "in": "v", "out": "stopped", "args": {"placements": "S(0)"}},
    {"op": "all_reduce", "in": "p", "out": "s"}, {"op": "from_local", "in": "s", "out": "checked"})json",
                  R"("transport": "gloo",)");
  CHECK_THAT(found, mentions("stopped: ") && mentions("cannot run on one rank") && !mentions("checked: "));
}

TEST_CASE("the twin follows gradients, iterations and given pieces") {
  const auto training = [](std::string_view reduce_op) {
    return first_failure(run_text(fmt::format(R"json({{"mesh": {{"shape": [2]}}, "iterations": 3, "strict": true,
      "tensors": {{"X": {{"shape": [2], "dtype": "bfloat16", "placements": "P(sum)", "shards": [[1, 300], [0.003, 0.7]]}},
                  "W": {{"shape": [2], "dtype": "bfloat16", "requires_grad": true}}}},
      "steps": [{{"op": "sin", "in": "W", "out": "s"}}, {{"op": "sum", "in": "s", "out": "loss"}}, {{"op": "backward", "in": "loss"}},
                {{"op": "to_local", "in": "X", "out": "x"}}, {{"op": "to_local", "in": "W.grad", "out": "g"}},
                {{"op": "mul", "in": ["x", "g"], "out": "w"}},
                {{"op": "all_reduce", "in": "w", "out": "w", "args": {{"reduce_op": "{}"}}}},
                {{"op": "from_local", "in": "w", "out": "W"}}]}})json",
                                              reduce_op)));
  };
  CHECK(training("sum") == "none");
  CHECK_THAT(training("max"), mentions("weak_check at W"));
}

TEST_CASE("a failure names its usual cause") {
  const auto cause = [](std::string_view steps, std::string_view placements, std::string_view wanted) {
    return first_failure(run_steps(fmt::format(
        R"({}, {{"op": "from_local", "in": "y", "out": "y", "args": {{"placements": "{}"}}, "expect": {{"equals": "{}"}}}})",
        steps, placements, wanted)));
  };
  CHECK_THAT(cause(R"({"op": "broadcast", "in": "x", "out": "y"})", "S(0)", "X"),
             mentions("rank 1 holds rank 0's shard"));
  CHECK_THAT(cause(R"({"op": "flip", "in": "x", "out": "y", "args": {"dims": 0}})", "S(0)", "X"),
             mentions("the rows are permuted: row 0 holds what belongs in row 1"));
  CHECK_THAT(cause(R"({"op": "roll", "in": "x", "out": "y", "args": {"shifts": 1, "dims": 1}})", "S(0)", "X"),
             mentions("the columns are permuted"));
  CHECK_THAT(cause(R"({"op": "add", "in": ["P", "B"], "out": "ref"}, {"op": "add", "in": ["p", "b"], "out": "y"})",
                   "P(sum)", "ref"),
             mentions("a replicated term was summed 2 times"));
  CHECK_THAT(
      first_failure(run_steps(R"json({"op": "add", "in": ["P", "B"], "out": "y", "rule": "P(sum), R -> P(sum)"})json")),
      mentions("a replicated term was summed 2 times: every piece holds all of B"));
  CHECK_THAT(first_failure(run_text(R"json({"mesh": {"shape": [2]},
    "tensors": {"x": {"shape": [1], "dtype": "float16", "placements": "P(sum)", "shards": [[40000], [-39000]]}},
    "steps": [{"op": "mul", "in": "x", "out": "y", "args": {"other": 2}}]})json")),
             mentions("a piece overflowed float16"));
}

}  // namespace shardsim::internal
