#include "sim/input/indices.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/short_steps.hpp"

namespace shardsim::internal {
namespace {

/// What each step that is taken is called, and who takes it.
std::string written_out(std::string steps) {
  std::ranges::replace(steps, '\'', '"');
  const Scenario scenario =
      read_scenario(Node::parse(R"({"mesh": {"shape": [4]}, "steps": [)" + steps + "]}", "test.json"), "test");
  std::string text;
  for (const Occurrence& occurrence : scenario.program->order) {
    const Step& step = scenario.program->steps[occurrence.step];
    fmt::format_to(std::back_inserter(text), "{}{}", text.empty() ? "" : " ", step.subject);
    for (const int rank : step.when.ranks) fmt::format_to(std::back_inserter(text), "@{}", rank);
  }
  return text;
}

TEST_CASE("expressions of indices have Python's values", "[blocks]") {
  Indices indices;
  indices.push("m", 7);
  indices.push("zero", 0);
  const auto [text, value] = GENERATE(table<std::string_view, int64_t>({{"1 + 2 * m", 15},
                                                                        {"(1+2)*m", 21},
                                                                        {"m - 3 - 2", 2},
                                                                        {"-m // 2", -4},
                                                                        {"-m % 3", 2},
                                                                        {"m % -3", -2},
                                                                        {"m // -2", -4},
                                                                        {"0 <= m < 7", 0},
                                                                        {"0 <= m <= 7", 1},
                                                                        {"m != 7", 0},
                                                                        {"m != 8", 1},
                                                                        {"m == 7", 1},
                                                                        {"m == 8", 0},
                                                                        {"m > 7", 0},
                                                                        {"9 >= m", 1},
                                                                        {"not m < 3 and m", 7},
                                                                        {"zero or 5", 5},
                                                                        {"zero and m // zero", 0},
                                                                        {"min(m, 9, 3) + max(m, 1) + abs(-2)", 12}}));
  CHECK(indices.evaluate(text) == value);
}

TEST_CASE("a bad expression names its cause", "[blocks]") {
  Indices indices;
  indices.push("stage", 1);
  const auto [text, cause] = GENERATE(table<std::string, std::string>({{"stage / 2", R"(divide with "//")"},
                                                                       {"stage = 1", R"(compare with "==")"},
                                                                       {"stag", R"(did you mean "stage")"},
                                                                       {"1 // 0", "division by zero"},
                                                                       {"(1", "is missing"},
                                                                       {"", "is missing"},
                                                                       {"1 2", "not expected"},
                                                                       {"2x", "no integer"},
                                                                       {"4611686018427387904 * 2", "past the limit"},
                                                                       {std::string(1000, '('), "too deeply"}}));
  CHECK_THROWS_WITH(indices.evaluate(std::string_view(text)), mentions(cause));
}

TEST_CASE("a bad expression in an argument of a plain repeat names its cause", "[blocks]") {
  CHECK_THROWS_WITH(
      written_out("{'repeat': 2, 'steps': {'op': 'add', 'in': 'x', 'out': 'x', 'args': {'other': '{7 / 2}'}}}"),
      mentions(R"(divide with "//")"));
}

TEST_CASE("blocks nest, compute with their indices, and pass on their when", "[blocks]") {
  CHECK(written_out(R"({'repeat': 3, 'index': 's', 'when': {'ranks': '{s + 1}'}, 'steps':
      {'repeat': '2 - s', 'index': 'm', 'let': {'t': 's + m'}, 'steps': {'op': 'coordinate', 'out': 'c{s}_{10 * t}'}}})") ==
        "c0_0@1 c0_10@1 c1_10@2");
  CHECK(written_out("{'repeat': 5, 'steps': {'op': 'coordinate', 'out': '{6 // i}', 'when': {'if': 'i % 2'}}}") ==
        "6 2");
  CHECK(written_out(
            "{'when': {'ranks': [0, 1]}, 'steps': {'op': 'coordinate', 'out': 'c', 'when': {'ranks': [1, 2]}}}") ==
        "c@1");
  CHECK(written_out("{'repeat': 2, 'steps': {'op': 'coordinate', 'out': '{name}{i}'}}") == "{name}0 {name}1");
}

TEST_CASE("a bad block is refused at its place, with the indices", "[blocks]") {
  const auto [steps, cause] = GENERATE(table<std::string, std::string>(
      {{"{'repeat': 5, 'steps': {'op': 'barrier', 'when': {'ranks': '{i}'}}}",
        "steps[0].steps.when.ranks: expected an integer from 0 to 3, not 4 (where i = 4)"},
       {"{'repeat': 2, 'index': 'm', 'steps': {'op': 'coordinate', 'out': 'c{n}'}}",
        R"(steps[0].steps.out: in "n", unknown index)"},
       {"{'repeat': 2, 'steps': {'op': 'coordinate', 'out': 'c{i + j}'}}", "unknown index"},
       {"{'repeat': 2, 'steps': {'op': 'coordinate', 'out': 'c{i}', 'wen': 1}}", R"(did you mean "when")"},
       {"{'repeat': 2, 'steps': {'op': 'barrier', 'when': {'if': 'i > 1'}}}", "no value of the indices lets this run"},
       {"{'repeat': '1 - 2', 'steps': {'op': 'barrier'}}", "not -1"},
       {"{'index': 'm', 'steps': {'op': 'barrier'}}", "needs a"},
       {"{'repeat': 2, 'index': 'and', 'steps': {'op': 'barrier'}}", "a plain name"},
       {"{'when': {'ranks': 0}, 'steps': {'op': 'barrier', 'when': {'ranks': 1}}}", "would never run"},
       {"{'recompute': true, 'steps': {'recompute': true, 'steps': {'op': 'barrier'}}}", "recomputed already"}}));
  CHECK_THROWS_WITH(written_out(steps), mentions("test.json:1:") && mentions(cause));
}

}  // namespace
}  // namespace shardsim::internal
