#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "sim/input/inputs.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

/// On two ranks, with the tensor `x`.
std::string program(std::string_view tensor, std::string_view steps, std::string_view more = "") {
  return fmt::format(R"({{"mesh": {{"shape": 2}}, "tensors": {{"x": {{{}}}}}, "steps": [{}]{}}})", tensor, steps, more);
}

/// Each of f1, f2, ... calls the one before it `calls` times, and f0 is a neg.
std::string nested_ops(int count, int calls) {
  std::string ops = R"(, "ops": {"f0": {"in": "x", "out": "x", "steps": {"op": "neg", "in": "x", "out": "x"}})";
  for (int i = 1; i < count; ++i) {
    ops += fmt::format(R"(, "f{}": {{"in": "x", "out": "x", "steps": [)", i);
    for (int call = 0; call < calls; ++call) ops += fmt::format(R"({{"op": "f{}", "in": "x", "out": "x"}},)", i - 1);
    ops += "]}";
  }
  return ops + "}";
}

constexpr std::string_view negation = R"({"op": "neg", "in": "x", "out": "y"})";

TEST_CASE("input past a limit is refused at its place", "[input]") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"mesh": {"shape": [2048, 1024]}})", "test.json:1:20: mesh.shape: mesh shape [2048, 1024] is past the limit"},
      {R"({"mesh": {"shape": [1, 1, 1, 1, 1, 1, 1, 1, 1]}})", "mesh.shape: a mesh has at most 8 dimensions"},
      {program(R"("shape": [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1])", negation), "tensors.x.shape: a shape of 11 dimensions"},
      {program(R"("shape": [1, 1, 1, 1, 1, 1, 1, 1, 1, 1])", R"({"op": "stack", "in": "x", "out": "y"})"),
       "steps[0]: stack gives 11 dimensions, past the limit of 10"},
      {program(R"("shape": [4294967296, 4294967296, 0])", negation), "tensors.x.shape: shape [4294967296, 4294967296"},
      {program(R"("shape": 1)", negation, nested_ops(33, 1)), "past the limit of 32"},
      {program(R"("shape": 1)", negation, nested_ops(30, 2)), "ops.f12: op \"f12\" is past the limit of 10000 calls"},
      {program(R"("shape": 1)", R"({"repeat": 1000001, "steps": {}})"), "steps[0].repeat: expected an integer from 1"},
      {program(R"("shape": 1)", R"({"repeat": 2, "steps": {"op": "barrier"}})", R"(, "iterations": 500001)"),
       "iterations: the program would take more than the limit"},
      {R"({"rules": [{"op": "triu", "inputs": [[0, 1099511627776]]}]})", "a tensor of 8 TiB inside itself"},
      {R"({"rules": [{"op": "scaled_dot_product_attention", "inputs": [[65536, 1], [65536, 1], [65536, 1]]}]})",
       "rules[0]: scaled_dot_product_attention runs at no size that was tried: it makes a tensor of 16 GiB"},
      {program(R"("shape": [0, 1099511627776])", R"({"op": "tril", "in": "x", "out": "y"})"), "needs about 16 TiB"},
      {R"j({"mesh": {"shape": 2}, "shapes_only": true,
            "redistributions": [{"shape": 1e15, "from": "_S(0, 1000000000000)", "to": "R"}]})j",
       "redistributions[0]: [_S(0, 1000000000000)] cuts dimension 0 of shape [1000000000000000] into more than"}};
  for (const auto& bad : cases) CHECK_THROWS_WITH(run_text(bad.first), mentions(bad.second));
}

TEST_CASE("the limit on steps counts the calls inside them, and renewed tensors", "[input]") {
  const auto iterations = [](std::string_view steps, const std::string& more) {
    const std::string text =
        fmt::format(R"({{"mesh": {{"shape": 2}}, "steps": [{}]{}}})", steps, nested_ops(4, 10) + more);
    return read_scenario(Node::parse(text, "f.json"), "f").program->iterations;
  };
  CHECK(iterations(R"({"op": "f3", "in": "x"})", R"(, "iterations": 1000)") == 1000);
  CHECK_THROWS_WITH(iterations(R"({"op": "f3", "in": "x"})", R"(, "iterations": 1001)"),
                    mentions("iterations: the program"));
  CHECK_THROWS_WITH(iterations(R"({"repeat": 1001, "steps": [{"op": "f3", "in": "x"}]})", ""),
                    mentions("steps[0].steps[0]: the"));
  CHECK_THROWS_WITH(iterations(R"({"op": "_foreach_f3", "in": [["a", "b"]]})", R"(, "iterations": 501)"),
                    mentions("limit of 1000000 steps"));
  CHECK_THROWS_WITH(iterations(negation, R"(, "iterations": 10001, "tensors": {"w{i}": {"shape": 1, "repeat": 100}})"),
                    mentions("iterations: each iteration renews"));
}

TEST_CASE("the estimate of memory counts what an op makes inside itself", "[input]") {
  const std::vector<std::string> programs{
      program(R"("shape": [1000, 1000])", negation),
      program(R"("shape": [1000, 1])", R"({"op": "scaled_dot_product_attention", "in": ["x", "x", "x"], "out": "y"})"),
      program(R"("shape": [1000, 1])",
              R"({"op": "to_local", "in": "x", "out": "a"}, {"op": "f", "in": "a", "out": "b"})",
              R"(, "ops": {"f": {"in": "a", "out": "c", "steps": [{"op": "linear", "in": ["a", "a"], "out": "b"},
                                                                   {"op": "sum", "in": "b", "out": "c"}]}})"),
      program(R"("shape": [100, 1, 1, 100])", R"({"op": "view", "in": "x", "out": "w", "args": {"size": [100, 100, 1]}},
                                                 {"op": "matmul", "in": ["x", "w"], "out": "y"})")};
  for (const std::string& text : programs) {
    CHECK_THROWS_WITH(run_text(text, {.max_memory = 1 << 20}), mentions("the limit is 1 MiB; use --shapes-only"));
    CHECK(run_text(text, {.shapes_only = true, .max_memory = 1 << 20}).passed());
  }
}

TEST_CASE("the estimate of memory counts a per-rank operand that all ranks share once", "[input]") {
  CHECK(run_text(R"({"mesh": {"shape": 64}, "tensors": {"x": {"shape": [100, 100]}},
                     "steps": [{"op": "to_local", "in": "x", "out": "a"}, {"op": "sum", "in": "a", "out": "b"}]})",
                 {.max_memory = 1 << 20})
            .passed());
}

TEST_CASE("a folder's schema is passed over, and a file that is too large hides no other", "[input]") {
  namespace fs = std::filesystem;
  const fs::path folder = fs::temp_directory_path() / fmt::format("shardsim-limits-{}", getpid());
  fs::create_directory(folder);
  for (const char* name : {"large.json", "scenario.schema.json", "schema.json", "UPPER.JSON"}) {
    std::ofstream(folder / name) << "{}";
  }
  fs::resize_file(folder / "large.json", (1U << 30U) + 1);
  const Inputs inputs = read_inputs({folder});
  fs::remove_all(folder);
  REQUIRE(inputs.scenarios.size() == 2);
  CHECK(inputs.scenarios[0].name == "UPPER");
  CHECK(inputs.scenarios[1].name == "schema");
  REQUIRE(inputs.errors.size() == 1);
  CHECK_THAT(inputs.errors[0], mentions("large.json:1:1: the file is past the limit of 1 GiB"));
}

// Hidden, so that a sanitized build, in which it takes long, can leave it out.
TEST_CASE("a file with too many values is refused before they are stored", "[.large]") {
  CHECK_THROWS_WITH(Node::parse(std::string((1U << 26U) + 1, '['), "f.json"),
                    "f.json:1:67108865: past the limit of 67108864 keys and values");
}

}  // namespace
}  // namespace shardsim::internal
