#include "tests/support/catch.hpp"
#include "tests/support/short_steps.hpp"

namespace shardsim::internal {
namespace {

/// The message of an expectation that fails shows the value that was drawn.
std::string first_drawn(int ranks, std::string_view placements, const RunSettings& settings = {}) {
  const std::string message = first_failure(run_on_line(
      ranks, fmt::format("'x': {{'shape': [5, 7], 'placements': '{}'}}", placements),
      R"({'op': 'rand_like', 'in': 'x', 'out': 'r', 'expect': {'collectives': {}}}, {'op': 'select', 'in': 'r', 'out': 'r', 'args': {'dim': 0, 'index': 4}},
         {'op': 'select', 'in': 'r', 'out': 'r', 'args': {'dim': 0, 'index': 6}, 'expect': {'data': 2}})",
      settings));
  REQUIRE_THAT(message, mentions("element [] is 0."));
  return message.substr(0, message.find('('));
}

TEST_CASE("a placed draw depends on the seed, and not on the placements", "[draws]") {
  for (const char* placements : {"S(0)", "S(1)", "P(sum)", "R"})
    CHECK(first_drawn(3, placements) == first_drawn(1, "R"));
  CHECK(first_drawn(1, "R", {.seed = 1}) != first_drawn(1, "R"));
}

TEST_CASE("draws have their distributions", "[draws]") {
  const auto [step, mean, mean_square] =
      GENERATE(table<std::string, double, double>({{"'op': 'rand_like'", 0.5, 1.0 / 3},
                                                   {"'op': 'rand_like', 'args': {'dtype': 'float16'}", 0.5, 1.0 / 3},
                                                   {"'op': 'randn_like'", 0, 1},
                                                   {"'op': 'dropout', 'args': {'p': 0.2}", 1, 1.25},
                                                   {"'op': 'dropout', 'args': {'train': false}", 1, 1},
                                                   {"'op': 'dropout', 'args': {'p': 1}", 0, 0}}));
  CHECK(first_failure(run_on_line(
            3, "'x': {'shape': [100000], 'placements': 'S(0)', 'init': 'ones'}",
            fmt::format(
                R"({{{}, 'in': 'x', 'out': 'r'}}, {{'op': 'to', 'in': 'r', 'out': 'r', 'args': {{'dtype': 'float64'}}}},
      {{'op': 'mean', 'in': 'r', 'out': 'm', 'expect': {{'data': {}}}}}, {{'op': 'square', 'in': 'r', 'out': 'r'}},
      {{'op': 'mean', 'in': 'r', 'out': 'm', 'expect': {{'data': {}}}}})",
                step, mean, mean_square),
            {}, "'tolerance': {'atol': 0.015},")) == "none");
}

TEST_CASE("steps, iterations and ranks draw apart, unless same_on joins the ranks", "[draws]") {
  const auto finding = [](const std::string& steps, std::string_view more = "") {
    return first_finding(
        run_on_line(2, "'X': {'shape': [64]}", "{'op': 'to_local', 'in': 'X', 'out': 'x'}, " + steps, {}, more));
  };
  const std::string replicas = ", {'op': 'from_local', 'in': 'y', 'out': 'Y'}";
  CHECK(finding("{'op': 'dropout', 'in': 'x', 'out': 'y', 'args': {'same_on': 'p'}}" + replicas) == "clean");
  CHECK_THAT(finding("{'op': 'dropout', 'in': 'x', 'out': 'y'}" + replicas), mentions("replica_mismatch"));
  CHECK_THAT(finding("{'repeat': 2, 'steps': {'op': 'rand_like', 'in': 'X', 'out': 'r{i}'}}, {'op': 'check', 'in': "
                     "'r0', 'expect': {'equals': 'r1'}}"),
             mentions("expectation at r0"));
  CHECK_THAT(finding("{'op': 'rand_like', 'in': 'X', 'out': 'r'}, {'op': 'check', 'in': 'r', 'expect': {'equals': "
                     "'old'}, 'when': {'iterations': 1}},"
                     "{'op': 'clone', 'in': 'r', 'out': 'old'}",
                     "'iterations': 2,"),
             mentions("expectation at r"));
  CHECK_THROWS_WITH(finding("{'op': 'dropout', 'in': 'X', 'out': 'y', 'args': {'same_on': 'p'}}"),
                    mentions("is for a per-rank tensor"));
  CHECK_THROWS_WITH(finding("{'op': 'dropout', 'in': 'X', 'out': 'y', 'args': {'p': 1.5}}"),
                    mentions("between 0 and 1"));
}

TEST_CASE("replicas that drew apart are told of same_on", "[draws]") {
  CHECK_THAT(first_finding(run_on_line(2, "'X': {'shape': [64]}", R"({'op': 'to_local', 'in': 'X', 'out': 'x'},
      {'op': 'dropout', 'in': 'x', 'out': 'y'}, {'op': 'from_local', 'in': 'y', 'out': 'Y', 'args': {'placements': 'R'}})")),
             mentions("replica_mismatch at Y") && mentions("same_on"));
}

TEST_CASE("a random op inside a user's op needs its draw as an operand", "[draws]") {
  CHECK_THROWS_WITH(
      run_on_line(2, "'x': {'shape': [4]}", "{'op': 'noisy', 'in': 'x', 'out': 'y'}", {},
                  "'ops': {'noisy': {'in': 'x', 'out': 'y', 'steps': [{'op': 'dropout', 'in': 'x', 'out': 'y'}]}},"),
      mentions("dropout draws nothing; give it its mask"));
}

TEST_CASE("a rule of a random op may leave out its draw", "[draws]") {
  const ScenarioResult result = run_text(R"json({"rules": [{"op": "dropout", "inputs": [["m", "n"]],
      "expect": {"S(1) -> S(1)": "always", "P(sum) -> P(sum)": "always", "S(0) -> S(1)": "invalid"}}]})json");
  CHECK(first_failure(result) == "none");
  CHECK(result.rules.size() == 3);
}

TEST_CASE("a dropout that drops nothing leaves a Partial as it is", "[draws]") {
  const std::string args = GENERATE("'training': false", "'p': 0, 'inplace': true");
  CHECK(first_finding(run_on_line(
            2, "'x': {'shape': [4], 'placements': 'P(sum)'}",
            "{'op': 'dropout', 'in': 'x', 'out': 'y', 'expect': {'equals': 'x', 'collectives': {}}, 'args': {" + args +
                "}}")) == "clean");
}

}  // namespace
}  // namespace shardsim::internal
