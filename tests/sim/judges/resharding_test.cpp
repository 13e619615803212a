// Moves between meshes, and the order of cuts.
#include <fmt/format.h>

#include <string>

#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

ScenarioResult run_between_meshes(const std::string& rest, RunSettings settings = {}) {
  return run_text(R"({"mesh": {"shape": [7], "names": ["all"]}, "strict": true, "meshes": {
    "train": {"shape": [2, 2], "names": ["dp", "tp"], "ranks": [3, 1, 2, 0]},
    "rows": {"from": "train", "slice": ["tp"]},
    "pair": {"shape": [2], "names": ["p"], "ranks": [0, 1]},
    "serve": {"shape": [3], "names": ["s"], "ranks": [2, 3, 4]},
    "far": {"shape": [2, 1], "names": ["f", "one"], "ranks": [6, 5]}}, )" +
                      rest + "}",
                  settings);
}

ScenarioResult run_one_move(const std::string& move, RunSettings settings = {}) {
  return run_between_meshes(fmt::format(R"("redistributions": [{{{}}}])", move), settings);
}

TEST_CASE("every layout moves between meshes that overlap, lie apart, or have copies", "[resharding]") {
  const char* const meshes =
      GENERATE(R"("mesh": "train", "to_mesh": "serve")", R"("mesh": "serve", "to_mesh": "train")",
               R"("mesh": "train", "to_mesh": "far")", R"("mesh": "rows", "to_mesh": null)", R"("to_mesh": "rows")",
               R"("mesh": "train")");
  const char* const shape = GENERATE("[7, 5]", "[2]", "[]", "[3, 0]");
  CAPTURE(meshes, shape);
  const std::string move = fmt::format(R"("shape": {}, {}, "from": "*", "to": "*")", shape, meshes);
  const ScenarioResult result = run_one_move(move);
  CHECK(first_failure(result) == "none");
  const ScenarioResult planned = run_one_move(move, {.shapes_only = true});
  REQUIRE(planned.moves.size() == result.moves.size());
  for (size_t i = 0; i < result.moves.size(); ++i) {
    CHECK(result.moves[i].checked);
    CHECK(planned.moves[i].bytes == result.moves[i].bytes);
  }
}

TEST_CASE("strided, ordered and pending layouts move between meshes in every dtype", "[resharding]") {
  const std::string from =
      GENERATE(R"j("_S(0, 2), S(0)")j", R"j("S(0)[1], S(0)[0]")j", R"j("P(max), S(1)")j", R"j("P(sum), P(sum)")j",
               R"j("R, P(product)")j", R"j("P(masked), R")j", R"j("P(avg), P(sum)")j", R"j("P(norm, 2), S(0)")j");
  for (const DTypeFacts& facts : dtype_table) {
    if (!is_floating(facts.dtype) && (from.find("avg") != std::string::npos || from.find("norm") != std::string::npos))
      continue;
    for (const char* to :
         {R"j("serve", "to": "_S(1, 2)")j", R"j("far", "to": "P(sum), S(0)")j", R"j("pair", "to": "R")j"}) {
      CAPTURE(from, to, name_of(facts.dtype));
      CHECK(first_failure(run_one_move(
                fmt::format(R"("shape": [9, 31], "dtype": "{}", "mesh": "train", "from": {}, "to_mesh": {})",
                            name_of(facts.dtype), from, to))) == "none");
    }
  }
}

TEST_CASE("a move between meshes reports its one exchange, and empty shards outside the target", "[resharding]") {
  const ScenarioResult result = run_one_move(R"j("shape": [6], "mesh": "pair", "to_mesh": "serve", "from": "R",
    "to": "S(0)", "expect": {"shards": [[], [], [0, 1], [2, 3], [4, 5], [], []], "collectives": {"exchange": 1}})j");
  CHECK(first_failure(result) == "none");
  CHECK(result.moves[0].bytes == 12);
  CHECK(result.moves[0].lower_bound == 12);
  CHECK_THAT(first_failure(run_one_move(R"j("shape": [2], "mesh": "pair", "to_mesh": "far", "from": "R", "to": "R, R",
    "expect": {"shards": [[0, 1], [], [], [], [], [0, 1], [0, 1]]})j")),
             mentions("rank 0 has 0 elements, and 2 were expected"));
}

TEST_CASE("a user's plan crosses meshes by the sends that it lists", "[resharding]") {
  const auto verdict = [](const std::string& sends) {
    return first_failure(run_one_move(fmt::format(R"j("shape": [6], "mesh": "pair", "to_mesh": "serve", "from": "S(0)",
      "to": "R", "plan": [{{"op": "exchange", "sends": [{{"from": 0, "to": 2, "shape": [2]}}, {}]}},
                          {{"op": "all_gather", "mesh_dim": "s", "dim": 0}}])j",
                                                  sends)));
  };
  const std::string last = R"({"from": 1, "to": 4, "source": [1]}, {"from": 0, "to": 3, "source": [2]}, )";
  CHECK(verdict(last + R"({"from": 1, "to": 3, "shape": [1], "target": [1]})") == "none");
  CHECK_THAT(verdict(last + R"({"from": 1, "to": 3, "source": [2], "target": [1]})"),
             mentions("5 is element [5], which started on rank 1"));
  CHECK_THAT(verdict(last + R"({"from": 1, "to": 3})"), mentions("sends[3] lands at [0] on rank 3"));
  CHECK_THAT(verdict(R"({"from": 5, "to": 3, "shape": [1]})"), mentions("from rank 5, which has shape [0]"));
  CHECK_THAT(verdict(R"({"from": 1, "to": 3})"), mentions("rank 2 ends with shape [5]"));
  CHECK_THROWS_WITH(verdict(R"({"from": 7, "to": 3})"), mentions("test.json:7"));
  CHECK_THROWS_WITH(verdict(R"({"from": 1, "to": 3, "target": [0, 0]})"), mentions("one for each dimension of [6]"));
}

TEST_CASE("a user's plan that loses any piece of a Partial scalar fails, on every seed", "[resharding]") {
  const std::string partial =
      GENERATE("sum", "avg", "max", "min", "product", "masked", "norm, 2", "norm, -1", "norm, inf");
  const bool needs_floats = partial == "avg" || partial.starts_with("norm");
  const int sender = GENERATE(2, 3, 4);
  const uint64_t seed = GENERATE(0U, 1U, 2U);
  CAPTURE(partial, sender, seed);
  const auto verdict = [&](std::string_view first) {
    return first_failure(run_one_move(fmt::format(R"j("shape": [], "dtype": "{0}", "mesh": "serve", "to_mesh": "pair",
      "from": "P({1})", "to": "R", "plan": [{2} {{"op": "exchange", "sends": [{{"from": {3}, "to": 0}}, {{"from": {3}, "to": 1}}]}}])j",
                                                  needs_floats ? "float32" : "int64", partial, first, sender),
                                      {.seed = seed}));
  };
  CHECK(verdict(R"({"op": "all_reduce", "mesh_dim": "s"},)") == "none");
  CHECK_THAT(verdict(""), mentions("value_mismatch"));
}

TEST_CASE("a user's plan that reduces a maximum over too few mesh dimensions fails, on every seed", "[resharding]") {
  const uint64_t seed = GENERATE(range(0U, 8U));
  const auto verdict = [&](std::string_view dims) {
    return first_failure(run_one_move(fmt::format(R"j("shape": [1], "mesh": "train", "from": "P(max), P(max)",
      "to": "S(0), S(0)", "plan": [{{"op": "all_reduce", "mesh_dim": {}}}, {{"op": "chunk", "mesh_dim": "dp", "dim": 0}},
                                   {{"op": "chunk", "mesh_dim": "tp", "dim": 0}}])j",
                                                  dims),
                                      {.seed = seed}));
  };
  CHECK(verdict(R"(["dp", "tp"])") == "none");
  CHECK_THAT(verdict(R"("dp")"), mentions("value_mismatch"));
}

TEST_CASE("a mesh over bad ranks is refused", "[resharding]") {
  const auto read = [](const std::string& mesh) {
    return run_text(fmt::format(R"({{"mesh": {{"shape": [4]}}, "meshes": {{"m": {}}},
      "redistributions": [{{"shape": [4], "to_mesh": "m", "from": "R", "to": "R"}}]}})",
                                mesh));
  };
  CHECK(read(R"({"shape": [2], "ranks": [3, 0]})").passed());
  CHECK_THROWS_WITH(read(R"({"shape": [2], "ranks": [3, 3]})"), mentions("lists rank 3 twice"));
  CHECK_THROWS_WITH(read(R"({"shape": [2], "ranks": [3]})"), mentions("the mesh has 2 ranks"));
  CHECK_THROWS_WITH(read(R"({"shape": [2], "ranks": [3, 4]})"), mentions("ranks[1]"));
  CHECK_THROWS_WITH(read(R"({"shape": [2]})"), mentions(R"(and "ranks")"));
}

TEST_CASE("the order of cuts is read, printed back, and refused where it is no order", "[resharding]") {
  const Mesh mesh({2, 3, 2});
  const auto spelt = [&](const char* text) {
    return to_string(Spec(mesh, {13, 4}, DType::Float32, parse_placements(text)).placements());
  };
  CHECK(spelt("[Shard(0)[1], S(1), S(0)[0]]") == "[S(0)[1], S(1), S(0)[0]]");
  CHECK(spelt("S(0)[0], S(0)[1], S(-1)[0]") == "[S(0), S(0), S(1)]");
  CHECK(spelt("S(-1)[1], S(1)[0], R") == "[S(1)[1], S(1)[0], R]");
  for (const char* bad : {"S(-1)[0], S(1)[0], R", "S(-1)[1], S(0)[0], R", "S(0)[1], S(0), R", "S(0)[1], S(0)[1], R",
                          "S(0)[2], S(0)[0], R", "S(0)[1], S(1)[0], R"})
    CHECK_THROWS_WITH(spelt(bad), mentions("bad order of cuts"));
  for (const char* bad : {"R[0], R, R", "S(0)[x], R, R", "S(0)[-1], R, R", "S(0)[], R, R", "S(0)[0][0], R, R"})
    CHECK_THROWS_WITH(spelt(bad), mentions("bad placement"));
  CHECK_THROWS_WITH(parse_rule("[S(0)[1], S(0)[0]] -> [S(0), S(0)]"), mentions("a rule takes no order"));
}

TEST_CASE("every layout moves to and from another order of cuts", "[resharding]") {
  const ScenarioResult result = run_text(R"j({"mesh": {"shape": [2, 3, 2]}, "redistributions": [
    {"shape": [13, 5], "from": "S(0)[2], S(0)[0], S(0)[1]", "to": "*"},
    {"shape": [13, 5], "from": "*", "to": "S(0)[1], S(1), S(0)[0]"},
    {"shape": [29, 5], "from": "*", "to": "S(0)[2], _S(0, 2)[1], S(0)[0]"}]})j");
  CHECK(first_failure(result) == "none");
}

TEST_CASE("ops keep their operands' order of cuts, and gradients come back in it", "[resharding]") {
  const ScenarioResult result = run_text(R"j({"mesh": {"shape": [2, 3], "names": ["dp", "tp"]}, "strict": true,
    "tensors": {"x": {"shape": [13, 6], "placements": ["S(0)[1]", "S(0)[0]"], "requires_grad": true},
                "plain": {"shape": [13, 6], "placements": ["S(0)", "S(0)"]},
                "w": {"shape": [6, 4], "requires_grad": true},
                "labels": {"shape": [6], "dtype": "int64", "range": [0, 13]}},
    "steps": [
      {"op": "mm", "in": ["x", "w"], "out": "y", "expect": {"placements": "S(0)[1], S(0)[0]", "collectives": {}}},
      {"op": "view", "in": ["y"], "args": {"size": [13, 2, 2]}, "out": "v",
       "expect": {"placements": {"dp": "S(0)[1]", "tp": "S(0)[0]"}, "collectives": {}}},
      {"op": "t", "in": ["x"], "out": "t", "expect": {"placements": "S(1)[1], S(1)[0]", "collectives": {}}},
      {"op": "mm", "in": ["t", "y"], "out": "z", "expect": {"placements": "P(sum), P(sum)", "collectives": {}}},
      {"op": "add", "in": ["plain", "x"], "out": "mixed"},
      {"op": "argmax", "in": ["x"], "args": {"dim": 0}, "out": "best"},
      {"op": "to_local", "in": ["t"], "out": "own"},
      {"op": "from_local", "in": ["own"], "args": {"placements": "S(1)[1], S(1)[0]", "shape": [6, 13]}, "out": "back",
       "expect": {"equals": "t"}},
      {"op": "cross_entropy", "in": ["back", "labels"], "out": "loss"},
      {"op": "backward", "in": ["loss"]},
      {"op": "check", "in": ["x.grad"], "expect": {"placements": "S(0)[1], S(0)[0]"}},
      {"op": "redistribute", "in": ["x"], "args": {"placements": "S(0)[0], S(0)[1]"}, "out": "usual",
       "expect": {"placements": "S(0), S(0)"}}]})j");
  CHECK(first_failure(result) == "none");
}

}  // namespace
}  // namespace shardsim::internal
