#include <fmt/format.h>

#include <cmath>
#include "sim/input/inputs.hpp"

#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

std::string on_four_ranks(std::string_view tensors, std::string_view steps) {
  return fmt::format(
      R"({{"mesh": {{"shape": [4], "names": ["dp"]}}, "links": {{"dp": {{"latency": 2, "bandwidth": 100}}}},
                          "tensors": {{{}}}, "steps": [{}]}})",
      tensors, steps);
}

TEST_CASE("Llama 3 405B has the bytes of its published number of parameters") {
  const NamedScenario input = read_inputs({SHARDSIM_SOURCE_DIR "/scenarios/llama3_405b.json"}).scenarios.at(0);
  const ScenarioResult result = run_scenario(read_scenario(input.node, input.name), *make_simulator(), {});
  REQUIRE(result.passed());
  CHECK(result.warnings.empty());
  CHECK(result.checks == 0);
  CHECK(result.checks_not_run > 0);

  const double width = 16384;
  const double norms = (2 * 126 + 1) * width;
  const double published_parameters = 405'853'388'800;
  double total = 0;
  for (const RankMemory& ranks : result.memory)
    total += ranks.parameter_bytes * static_cast<double>(ranks.ranks.size());
  // Each of the 8 tp ranks has its own copy of the norms.
  CHECK(total == 2 * (published_parameters + 7 * norms));
  // Rank 0 has the longest chunk of each: 1 row of wq, wk and wv, 4 of gate and up, 8 of embed and head, and 8 rows of
  // an eighth of wo and down.
  CHECK(result.memory[0].parameter_bytes == 2 * (126 * (11 * width + width + 53248) + 16 * width + norms / 2048));
}

TEST_CASE("resharding lowers the peak, gathers again, and leaves the gradients right") {
  const std::string tensors = R"json("x": {"shape": [4, 64], "placements": "S(0)"},
    "w{i}": {"shape": [64, 64], "placements": "S(0)", "requires_grad": true, "repeat": 6})json";
  const auto program = [&](std::string_view last) {
    return on_four_ranks(tensors,
                         fmt::format(R"({{"repeat": 6, "steps": [{{"op": "unshard", "in": "w{{i}}", "out": "w"}},
      {{"op": "mm", "in": ["x", "w"], "out": "x"}}, {{"op": "tanh", "in": "x", "out": "x"}} {}]}},
      {{"op": "sum", "in": "x", "out": "loss"}}, {{"op": "backward", "in": "loss"}},
      {{"op": "check", "in": "w5.grad", "expect": {{"shape": [64, 64]}}}})",
                                     last));
  };
  const std::string resharding = program(R"(, {"op": "reshard", "in": "w"})");
  CHECK(run_text(resharding).passed());
  const ScenarioResult kept = run_text(program(""), {.shapes_only = true});
  const ScenarioResult freed = run_text(resharding, {.shapes_only = true});
  CHECK(kept.traffic.at(0).calls == 6);
  CHECK(freed.traffic.at(0).calls == 12);
  CHECK(kept.memory.at(0).peak_bytes > 7 * 64 * 64 * 4);
  // One gathered weight, the flat buffer of the next, and that of the last gradient's reduce_scatter.
  const double buffers = freed.memory.at(0).at_peak[static_cast<size_t>(MemoryUse::Buffers)];
  CHECK(std::round(buffers / (64 * 64 * 4)) == 3);
  CHECK(freed.memory.at(0).peak_bytes < 7 * 64 * 64 * 4);
}

TEST_CASE("memory and time are estimated for each rank") {
  const ScenarioResult result =
      run_text(on_four_ranks(R"json("x": {"shape": [7], "placements": "S(0)"})json",
                             R"({"op": "redistribute", "in": "x", "args": {"placements": "R"}, "out": "y"})"),
               {.shapes_only = true});
  REQUIRE(result.memory.size() == 2);
  CHECK(result.memory[0].ranks == std::vector{0, 1, 2});
  CHECK(result.memory[0].peak_bytes == 4 * (2 + 7));
  CHECK(result.memory[1].peak_bytes == 4 * (1 + 7));
  CHECK(result.memory[1].traffic.at(0).estimated_seconds == 2 + 24.0 / 100);
}

TEST_CASE("waste is pointed out") {
  const auto [steps, kind] = GENERATE(table<std::string, std::string>(
      {{R"json({"op": "redistribute", "in": "s", "args": {"placements": "R"}, "out": "r"}, {"op": "add", "in": ["r", "s"], "out": "y"})json",
        "gathered_then_sliced"},
       {R"({"op": "relu", "in": "p", "out": "a"}, {"op": "tanh", "in": "p", "out": "b"})", "reduced_twice"},
       {R"({"op": "sort", "in": "large", "out": ["y", "order"]})", "large_implicit_move"},
       {R"({"op": "relu", "in": "p", "out": "a"}, {"op": "add", "in": ["a", "s"], "out": "b"})", ""}}));
  const std::string tensors =
      R"json("s": {"shape": [8], "placements": "S(0)"}, "p": {"shape": [8], "placements": "P(sum)"},
                                     "large": {"shape": [100000000], "placements": "S(0)"})json";
  std::string found;
  for (const Warning& warning : run_text(on_four_ranks(tensors, steps), {.shapes_only = true}).warnings)
    found += name_of(warning.kind);
  CHECK(found == kind);
}

TEST_CASE("a bad repeat is refused") {
  const std::string step = R"({"op": "neg", "in": "x", "out": "x"})";
  CHECK_THROWS_WITH(run_text(on_four_ranks(R"("x": {"shape": [1], "repeat": 2})", step)), mentions("needs {i}"));
  CHECK_THROWS_WITH(run_text(on_four_ranks(R"("x1": {"shape": [1]}, "x{i}": {"shape": [1], "repeat": 2})", step)),
                    mentions("defined twice"));
  CHECK_THROWS_WITH(
      run_text(on_four_ranks("", R"({"repeat": 2, "steps": [{"repeat": 2, "steps": {"op": "barrier"}}]})")),
      mentions(R"("i" is taken)"));
}

}  // namespace
}  // namespace shardsim::internal
