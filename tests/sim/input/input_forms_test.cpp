// Scenarios as people type them give the report of the clean ones.
#include "sim/report/formats.hpp"
#include "sim/run/runner.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

/// Each `<clean|typed>` in `text` gives one side.
std::string side_of(std::string text, bool typed) {
  for (size_t open = text.find('<'); open != std::string::npos; open = text.find('<', open)) {
    const size_t bar = text.find('|', open);
    size_t close = text.find('>', bar);
    while (text[close - 1] == '-') close = text.find('>', close + 1);
    const size_t begin = (typed ? bar : open) + 1;
    text.replace(open, close + 1 - open, text.substr(begin, (typed ? close : bar) - begin));
  }
  return text;
}

std::string passing_report(const std::string& text) {
  const Report report = run_scenarios({scenarios_in(Node::parse(text, "f.json"))}, "", *make_simulator(), {});
  CHECK(report.errors == std::vector<std::string>{});
  CHECK(report.passed());
  return json_report(report);
}

void check_sides_agree(const std::string& text) {
  REQUIRE(side_of(text, true) != side_of(text, false));
  CHECK(passing_report(side_of(text, true)) == passing_report(side_of(text, false)));
}

TEST_CASE("a program may be typed loosely", "[input]") {
  check_sides_agree(R"j({"version": <1|1.0>, "seed": <3|3.0>, "iterations": <2|2.0>,
    "mesh": {"shape": <[2, 2]|[2.0, 2e0]>, "names": ["dp", "tp"], "ranks": <[0, 1, 2, 3]|[0.0, 1.0, 2.0, 3.0]>},
    "meshes": {"inner": {"slice": <["tp"]|"tp">, "expect": {"groups": {"tp": [[0, 1], <[2, 3]|[2.0, 3.0]>]}}},
               "same": {"concatenate": <["inner"]|"inner">}},
    "ops": {"f": {"in": <["a"]|"a">, "out": <["b"]|"b">,
                  "steps": <[|>{"op": "to", "in": "a", "out": "b", "args": {"dtype": <"float16"|"torch.half">}}<]|>}},
    "tensors": {"x": {"shape": <[4, 2]|[4.0, 2]>, "dtype": <"float32"|"torch.float32">,
                      "placements": <["S(0)", "R"]|"(Shard(dim=0), Replicate())">},
                "p": {"shape": <[2]|2>, "dtype": <"bfloat16"|"BF16">, "mesh": "inner", "data": [1, 2],
                      "placements": <["P(sum)"]|"Partial('sum')">},
                "i{i}": {"shape": [2], "dtype": <"int64"|"torch.long">, "range": <[0, 2]|[0.0, 2.0]>, "repeat": <1|1.0>},
                "n": {"shape": [1], "dtype": <"int32"|"i32">, "data": <[7]|7.0>}},
    "steps": [
      {"op": "sum", "in": <["x"]|"x">, "out": <["y"]|"y">, "args": {"dim": <[0]|0.0>, "dtype": <"float64"|"f64">},
       "rule": <"[S(0), R] -> [P(sum), R]"|"(shard( 0.0 ),replicate()) → (PARTIAL(), r)">,
       "expect": {"placements": <["P(sum)", "R"]|{"dp": "Partial(sum)"}>, "shape": <[2]|2.0>,
                  "dtype": <"float64"|"torch.double">, "local_shapes": <[[2], [2], [2], [2]]|[2, 2, 2.0, 2]>}},
      {"op": "redistribute", "in": "p", "out": "q", "args": {"placements": <["R"]|"(Replicate(),)">},
       "expect": {"collectives": {"all_reduce": <1|1.0>}}, "when": {"iterations": <[1]|1.0>}},
      {"repeat": <1|1.0>, "steps": <[|>{"op": "f", "in": "x", "out": "h"}<]|>},
      {"op": "view", "in": "x", "out": "v", "args": {"size": <[-1]|-1.0>},
       "expect": {"placements": <["S(0)", "R"]|"S(0),\u00a0R">}},
      {"op": "split", "in": "x", "out": ["a", "b"], "args": {"split_size": <[1, 1]|[1.0, 1.0]>, "dim": <1|1.0>}},
      {"op": "_foreach_to", "in": [["a"]], "out": "c", "args": {"dtype": <"bfloat16"|"torch.bfloat16">}},
      {"op": "check", "in": "n", "expect": {"data": <[7]|7.0>}}]})j");
}

TEST_CASE("per-rank steps may be typed loosely", "[input]") {
  check_sides_agree(R"j({"mesh": {"shape": <[2]|2>, "names": <["tp"]|"tp">},
    "tensors": {"x": {"shape": [4], "dtype": "bfloat16", "placements": ["S(0)"]}},
    "steps": [
      {"op": "to_local", "in": "x", "out": "a", "args": {"grad_placements": <["S(0)"]|"Shard(dim=0)">}},
      {"op": "send", "in": "a", "args": {"dst": <1|1.0>, "tag": <4|4.0>}, "when": {"ranks": <[0]|0.0>}},
      {"op": "recv", "out": "b", "when": {"coords": {"tp": <[1]|1.0>}},
       "args": {"src": <0|0.0>, "tag": 4, "shape": <[2]|2.0>, "dtype": <"bfloat16"|"bf16">}},
      {"op": "permute_ranks", "in": "a", "out": "c", "args": {"mesh_dim": <["tp"]|"tp">, "pairs": <[[0, 1]]|[0, 1.0]>}},
      {"op": "reduce_scatter", "in": "c", "out": "d", "args": {"dim": <0|0.0>, "reduce_op": <"max"|"ReduceOp.MAX">}},
      {"op": "from_local", "in": "d", "out": "y",
       "args": {"placements": <["S(0)"]|"[Shard(-1)]">, "shape": <[2]|2>}}]})j");
}

TEST_CASE("redistributions may be typed loosely", "[input]") {
  check_sides_agree(R"j({"mesh": {"shape": [2, 2], "names": ["dp", "tp"]},
    "redistributions": <[|>{"shape": <[4]|4.0>, "dtype": <"float16"|"torch.float16">,
      "from": <["S(0)", "R"]|"(Shard(dim=0), Replicate())">, "to": <["R", "R"]|[" r ", "REPLICATE()"]>,
      "plan": <[|>{"op": "all_gather", "mesh_dim": <["dp"]|"dp">, "dim": <0|0.0>}<]|>,
      "expect": {"max_bytes": <4|4.0>}}<]|>})j");
}

TEST_CASE("rules may be typed loosely", "[input]") {
  check_sides_agree(R"j({"rules": <[|>{"op": "mean", "inputs": <[["n", 1]]|["n", 1.0]>, "world_sizes": <[2]|2.0>,
      "args": {"dim": <[0]|0.0>}, "claims": <["S(0) -> P(avg)"]|"Shard(dim=0) → Partial('avg')">}<]|>,
    "expect_failure": {"kind": <["invalid_rule"]|"invalid_rule">, "at": <"S(0) -> P(avg)"|"Shard(0)→Partial(avg)">}})j");
  check_sides_agree(R"j({"rules": {"op": "exp", "mesh_shapes": <[[2]]|2>,
    "inputs": <[|>{"shape": <["n"]|"n">, "dtype": <"float32"|"torch.float">}<]|>,
    "expect": {<"P(sum) -> P(sum)"|"(Partial(sum),) → (partial(),)">: <"invalid"|"Invalid">}}})j");
}

TEST_CASE("an expected failure at another rule is not met", "[input]") {
  CHECK_FALSE(run_text(R"j({"rules": {"op": "exp", "inputs": "n", "world_sizes": 2, "claims": "P(sum) -> P(sum)"},
    "expect_failure": {"kind": "invalid_rule", "at": "Partial(max) → Partial(max)"}})j")
                  .passed());
}

TEST_CASE("what Python or a chat leaves in a file is named", "[input]") {
  const Cases cases{{"{'a': 1}", "f.json:1:2: not valid JSON: invalid literal; put text in plain double quotes"},
                    {"{“a”: 1}", "plain double quotes"},
                    {"[True]", "write true, false or null"},
                    {"[-Infinity]", R"("-inf", in quotes)"},
                    {"[nan]", R"(write "nan")"},
                    {"[(2, 2)]", "square brackets"},
                    {"# note\n[]", "start a comment with //"},
                    {"```json\n[]\n```", "Markdown"},
                    {"[1,\u00A02]", "no-break space"}};
  for (const auto& bad : cases) CHECK_THROWS_WITH(Node::parse(bad.first, "f.json"), mentions(bad.second));
}

TEST_CASE("what has no one meaning is refused with its cause", "[input]") {
  const Cases cases{{R"j("shape": 4, "placements": "S(0.5)")j", "placements: bad placement \"s(0.5)\": it needs a dim"},
                    {R"j("shape": 4, "placements": "Shard")j", "it needs a dimension, as in S(0)"},
                    {R"("shape": 4.5)", "shape: expected an integer, not 4.5"},
                    {R"("shape": 4, "dtype": "")", R"(unknown dtype "")"},
                    {R"("shape": 4, "dtype": "bool\u0000")", R"("bool\u0000"; did you mean "bool"?)"}};
  for (const auto& bad : cases) {
    CHECK_THROWS_WITH(run_text(R"({"mesh": {"shape": 2}, "steps": {"op": "neg", "in": "x", "out": "y"},
                                   "tensors": {"x": {)" +
                               bad.first + "}}}"),
                      mentions(bad.second));
  }
}

}  // namespace
}  // namespace shardsim::internal
