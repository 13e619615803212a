#include <fmt/format.h>

#include "core/base/text.hpp"
#include "sim/report/formats.hpp"
#include "sim/runtime/assignments.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

/// Each rank takes the steps of `own`, where `@` is its number, on `y`: its two elements of 0, 1, 2, ... Each rank's
/// steps are on a line of their own, from line 3 on.
std::string with_own_steps(int ranks, const std::function<std::vector<std::string>(int rank)>& own,
                           std::string_view last = "") {
  std::string text = fmt::format(
      R"j({{"mesh": {{"shape": {}}}, "tensors": {{"x": {{"shape": {}, "placements": "S(0)", "init": "arange", "requires_grad": true}}}},
    "steps": [{{"op": "to_local", "in": "x", "out": "y"}},)j",
      ranks, 2 * ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    text += "\n";
    for (const std::string& step : own(rank))
      text += fmt::format(R"({{{}, "when": {{"ranks": {}}}}},)", replaced(step, "@", std::to_string(rank)), rank);
  }
  return fmt::format("{}\n{}]}}", text, last);
}

const std::string doubling = R"("op": "mul", "in": "y", "out": "y", "args": {"other": 2})";
const std::string scaling_by_rank = R"("op": "mul", "in": "y", "out": "y", "args": {"other": @})";
const std::string summing = R"("op": "all_reduce", "in": "y", "out": "y")";
const std::string then_sum_and_backward = R"j({"op": "sum", "in": "y", "out": "s"},
    {"op": "from_local", "in": "s", "out": "loss", "args": {"placements": "P(sum)"}}, {"op": "backward", "in": "loss"})j";

size_t steps_after_merging(const std::string& text) {
  const Scenario scenario = read_scenario(Node::parse(text, "f.json"), "f");
  World world(scenario.program->ranks);
  std::vector<Assignment> assignments = assign_steps(*scenario.program, world);
  merge_alike_ranks(assignments, world);
  return assignments.size();
}

TEST_CASE("ranks that each do the same are merged, and the report is that of the steps as written") {
  const auto own = [](int rank) { return std::vector{rank == 0 ? scaling_by_rank : doubling, summing}; };
  const std::string text = with_own_steps(50, own, R"({"op": "check", "in": "y", "expect": {"data": [4900, 4998]}})");
  CHECK(steps_after_merging(text) == 1 + 2 + 2 + 1);
  const ScenarioResult merged = run_text(text);
  ScenarioResult written = run_text(text, {.pictures = true});
  written.memory.clear();
  CHECK(first_failure(merged) == "none");
  CHECK(merged.steps == 102);
  CHECK(json_report({.scenarios = {merged}}) == json_report({.scenarios = {written}}));
}

TEST_CASE("a fault among merged ranks names each rank's own line") {
  const auto own = [](int rank) { return rank == 2 ? std::vector{doubling} : std::vector{doubling, summing}; };
  CHECK_THAT(first_failure(run_text(with_own_steps(4, own))), mentions("deadlock") && mentions("line 3"));
  const auto lookup = [](int /*rank*/) {
    return std::vector<std::string>{R"("op": "to", "in": "y", "out": "i", "args": {"dtype": "int64"})",
                                    R"("op": "index_select", "in": ["y", "i"], "out": "z", "args": {"dim": 0})"};
  };
  const ScenarioResult refused = run_text(with_own_steps(4, lookup));
  CHECK_THAT(first_failure(refused), mentions("on rank 1"));
  CHECK(refused.failures.at(0).source.line == 4);
}

TEST_CASE("merging does not decide whether a placed step can be checked") {
  const auto own = [](int /*rank*/) { return std::vector{doubling, summing}; };
  const std::string on_one_rank =
      R"j({"op": "from_local", "in": "y", "out": "p", "args": {"placements": "S(0)"}, "when": {"ranks": 0}},
      {"op": "neg", "in": "p", "out": "q", "when": {"ranks": 0}})j";
  for (const bool pictures : {false, true}) {
    CHECK_THROWS_WITH(run_text(with_own_steps(3, own, on_one_rank), {.pictures = pictures}),
                      mentions("q was not checked"));
  }
}

TEST_CASE("merging does not hide a rank that leaves out its backward's collective") {
  const auto own = [](int /*rank*/) {
    return std::vector<std::string>{doubling, R"("op": "all_reduce", "in": "y", "out": "z")"};
  };
  const std::string only_one_uses_it = R"({"op": "add", "in": ["y", "z"], "out": "y", "when": {"ranks": 0}},)";
  CHECK_THAT(first_failure(run_text(with_own_steps(3, own, only_one_uses_it + then_sum_and_backward))),
             mentions("deadlock"));
}

TEST_CASE("gradients from many ranks' own steps add up") {
  constexpr int ranks = 70;
  // Rank r has r * y + r * y, but for the last, which has 2 * y and so reaches `y` only once.
  const auto own = [](int rank) {
    return rank == ranks - 1
               ? std::vector{doubling}
               : std::vector<std::string>{R"("op": "mul", "in": "y", "out": "a", "args": {"other": @})",
                                          scaling_by_rank, R"("op": "add", "in": ["y", "a"], "out": "y")"};
  };
  std::string gradient;
  for (int rank = 0; rank < ranks - 1; ++rank) gradient += fmt::format("{0}, {0}, ", 2 * rank);
  const std::string check =
      fmt::format(R"(, {{"op": "check", "in": "x.grad", "expect": {{"data": [{}2, 2]}}}})", gradient);
  CHECK(first_failure(run_text(with_own_steps(ranks, own, then_sum_and_backward + check))) == "none");
}

}  // namespace

}  // namespace shardsim::internal
