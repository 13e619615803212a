#include <fmt/format.h>

#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

/// On three ranks, `x` is [[1, 2], [3, 4], [5, 6]] by rows, and `own` is each rank's row of it.
ScenarioResult run_steps(std::string_view steps, std::string_view more = "", RunSettings settings = {}) {
  return run_text(fmt::format(R"json({{"mesh": {{"shape": [3], "names": ["p"]}}, {}
    "tensors": {{"x": {{"shape": [3, 2], "placements": ["S(0)"], "data": [1, 2, 3, 4, 5, 6], "requires_grad": true}},
                 "sizes": {{"shape": [9], "dtype": "int64", "placements": ["S(0)"], "data": [0,2,0, 1,0,1, 0,2,0]}}}},
    "steps": [{{"op": "to_local", "in": "x", "out": "own"}}, {}]}})json",
                              more, steps),
                  settings);
}

/// Sums the squares of the per-rank tensor `y`, and expects that gradient for `x`.
std::string then_backward(std::string_view gradient) {
  return fmt::format(R"json(, {{"op": "square", "in": "y", "out": "s"}}, {{"op": "sum", "in": "s", "out": "part"}},
    {{"op": "from_local", "in": "part", "args": {{"placements": "P(sum)"}}, "out": "loss"}},
    {{"op": "backward", "in": "loss"}}, {{"op": "check", "in": "x.grad", "expect": {{"data": {}}}}})json",
                     gradient);
}

TEST_CASE("each collective gives its result and its gradient") {
  struct Case {
    const char* call;
    const char* shards;
    const char* gradient;
  };
  const Case one =
      GENERATE(Case{R"("op": "all_reduce")", "[[9,12],[9,12],[9,12]]", "[54,72,54,72,54,72]"},
               Case{R"("op": "all_reduce", "args": {"reduce_op": "avg"})", "[[3,4],[3,4],[3,4]]", "[6,8,6,8,6,8]"},
               Case{R"("op": "all_gather", "args": {"dim": -1})", "[[1,2,3,4,5,6],[1,2,3,4,5,6],[1,2,3,4,5,6]]",
                    "[6,12,18,24,30,36]"},
               Case{R"("op": "broadcast", "args": {"src": 1})", "[[3,4],[3,4],[3,4]]", "[0,0,18,24,0,0]"},
               Case{R"("op": "permute_ranks", "args": {"shift": 1})", "[[5,6],[1,2],[3,4]]", "[2,4,6,8,10,12]"},
               Case{R"("op": "permute_ranks", "args": {"pairs": [[0, 2]]})", "[[0,0],[0,0],[1,2]]", "[2,4,0,0,0,0]"});
  const std::string step =
      fmt::format(R"({{{}, "in": "own", "out": "y", "expect": {{"shards": {}}}}})", one.call, one.shards);
  CAPTURE(one.call);
  CHECK(first_failure(run_steps(step + then_backward(one.gradient))) == "none");
}

TEST_CASE("an all_to_all takes its split sizes from data") {
  const std::string steps =
      R"({"op": "to_local", "in": "sizes", "out": "n"}, {"op": "flatten", "in": "own", "out": "f"},
    {"op": "all_to_all", "in": ["f", "n"], "out": "y", "expect": {"shards": [[3], [1, 2, 5, 6], [4]]}})";
  CHECK(first_failure(run_steps(steps + then_backward("[2,4,6,8,10,12]"))) == "none");
  CHECK_THAT(first_failure(run_steps(R"({"op": "to_local", "in": "sizes", "out": "n"},
                                        {"op": "all_to_all", "in": ["own", "n"], "out": "y"})")),
             mentions("shape_mismatch at y: rank 0 splits a length of 1 into [0, 2, 0]"));
}

TEST_CASE("an all_to_all with split sizes is a deadlock only if some rank really makes too few") {
  const std::string first =
      R"({"op": "to_local", "in": "sizes", "out": "n"}, {"op": "flatten", "in": "own", "out": "f"},
         {"op": "all_to_all", "in": ["f", "n"], "out": "y", "when": {"ranks": [0]}})";
  CHECK_THAT(first_failure(run_steps(first + R"(, {"op": "all_to_all", "in": ["f", "n"], "out": "z"})")),
             mentions("deadlock at y") && mentions("waits for ranks 1-2"));
  CHECK_THROWS_WITH(
      run_steps(first + R"(, {"op": "all_to_all", "in": ["f", "n"], "out": "z", "when": {"ranks": [1, 2]}})"),
      mentions("must be one step for its whole group"));
}

TEST_CASE("a pipeline runs, and is differentiated, though its receive is written before its send") {
  const std::string steps = R"({"op": "clone", "in": "own", "out": "y", "when": {"ranks": [0]}},
    {"op": "recv", "args": {"shift": 1, "shape": [1, 2]}, "out": "got", "when": {"ranks": [1, 2]}},
    {"op": "add", "in": ["got", "own"], "out": "y", "when": {"ranks": [1, 2]}},
    {"op": "send", "in": "y", "args": {"shift": 1}, "when": {"coords": {"p": [0, 1]}}},
    {"op": "check", "in": "y", "expect": {"shards": [[1, 2], [4, 6], [9, 12]]}})";
  const ScenarioResult result = run_steps(steps + then_backward("[28,40,26,36,18,24]"));
  CHECK(first_failure(result) == "none");
  CHECK(result.checks_not_run == 0);
}

TEST_CASE("a backward sends gradients back along its own messages, and not those of earlier microbatches") {
  const std::string microbatch = R"({"op": "clone", "in": "own", "out": "y", "when": {"ranks": [0, 2]}},
    {"op": "send", "in": "y", "args": {"dst": 1}, "when": {"ranks": [0]}},
    {"op": "recv", "args": {"src": 0, "shape": [1, 2]}, "out": "y", "when": {"ranks": [1]}})";
  const ScenarioResult result =
      run_steps(fmt::format(R"({{"repeat": 5, "steps": [{}{}]}})", microbatch, then_backward("[4,8,0,0,10,12]")));
  CHECK(first_failure(result) == "none");
  const auto sends = std::ranges::find(result.traffic, "send", &Traffic::collective);
  REQUIRE(sends != result.traffic.end());
  CHECK(sends->calls == 5);
}

TEST_CASE("an expectation that fails says so if rounding may be the cause, and does not call replicas pieces") {
  const auto expecting = [](std::string_view sum) {
    return first_failure(run_steps(fmt::format(R"({{"op": "sum", "in": "x", "out": "part"}},
      {{"op": "redistribute", "in": "part", "args": {{"placements": "R"}}, "out": "y", "expect": {{"data": {}}}}})",
                                               sum),
                                   R"("tolerance": {"rtol": 0, "atol": 0},)"));
  };
  CHECK_THAT(expecting("21.000004"), mentions("expectation at y") && mentions("tolerance"));
  CHECK_THAT(expecting("63"), mentions("expectation at y") && !mentions("tolerance") && !mentions("pieces"));
}

TEST_CASE("a ring passes with non-blocking sends, and hangs with blocking ones") {
  const std::string post = R"({"op": "isend", "in": "own", "args": {"shift": 1}},
                              {"op": "irecv", "args": {"shift": 1, "shape": [1, 2]}, "out": "y"})";
  CHECK(first_failure(run_steps(post + R"(, {"op": "wait"},
    {"op": "check", "in": "y", "expect": {"shards": [[5, 6], [1, 2], [3, 4]]}})" +
                                then_backward("[2,4,6,8,10,12]"))) == "none");
  CHECK_THAT(first_failure(run_steps(post + R"(, {"op": "neg", "in": "y", "out": "z"})")), mentions("before the wait"));
  CHECK_THAT(first_failure(run_steps(R"({"op": "send", "in": "own", "args": {"shift": 1}},
                                        {"op": "recv", "args": {"shift": 1, "shape": [1, 2]}, "out": "y"})")),
             mentions("deadlock"));
}

TEST_CASE("ranks may come to one collective by different steps") {
  const std::string steps = R"({"op": "all_reduce", "in": "own", "out": "y", "when": {"ranks": [0, 2]}},
    {"op": "neg", "in": "own", "out": "between"},
    {"op": "all_reduce", "in": "own", "out": "y", "when": {"ranks": [1]}},
    {"op": "check", "in": "y", "expect": {"data": [9, 12]}})";
  CHECK(first_failure(run_steps(steps + then_backward("[54,72,54,72,54,72]"))) == "none");
}

TEST_CASE("bad input in a step is reported only if the step is reached") {
  const std::string misspelt = R"({"op": "ngative", "in": "own", "out": "z"})";
  const std::string early_read =
      R"({"op": "irecv", "out": "y", "args": {"shift": 1, "shape": [1, 2]}}, {"op": "neg", "in": "y", "out": "y"}, )";
  CHECK_THROWS_WITH(run_steps(misspelt), mentions("steps[1].op: unknown op"));
  CHECK_THAT(first_failure(run_steps(early_read + misspelt)), mentions("collective_mismatch at y"));
}

TEST_CASE("expected values are flat, or nested as the shape is") {
  const auto expecting = [](std::string_view data) {
    return run_steps(fmt::format(R"({{"op": "check", "in": "x", "expect": {{"data": {}}}}})", data));
  };
  CHECK(expecting("[[1, 2], [3, 4], [5, 6]]").passed());
  for (const char* data :
       {"[[1, 2, 3], [4, 5, 6]]", "[[1], [2, 3, 4], [5, 6]]", "[1, 2, [3, 4, 5, 6]]", "[[[1, 2], [3, 4], [5, 6]]]"}) {
    CHECK_THROWS_WITH(expecting(data), mentions("nested as shape [3, 2]"));
  }
  CHECK(run_steps(R"({"op": "check", "in": "own", "when": {"ranks": 1}, "expect": {"shards": [null, [3, 4], null]}})")
            .passed());
}

TEST_CASE("a step that is written once for each rank is still checked, and one that cannot be is no pass") {
  const auto forced = [](const char* ranks) {
    return fmt::format(
        R"json({{"op": "sum", "in": "x", "out": "y", "rule": "S(0) -> P(avg)", "when": {{"ranks": {}}}}})json", ranks);
  };
  CHECK_THAT(first_failure(run_steps(forced("[0]") + "," + forced("[1, 2]"))), mentions("value_mismatch at y"));
  CHECK_THROWS_WITH(run_steps(forced("[0]")), mentions("y was not checked"));
  CHECK(run_steps(forced("[0]"), R"("expect_warnings": ["not_checked"],)").checks_not_run == 1);
  CHECK_THAT(first_failure(run_steps(R"({"op": "redistribute", "in": "x", "args": {"placements": "R"}, "out": "r"},
    {"op": "neg", "in": "r", "out": "r", "when": {"ranks": [0]}}, {"op": "to_local", "in": "r", "out": "y"})")),
             mentions("replica_mismatch"));
}

TEST_CASE("only part of a group in the backward of a split all_to_all is a deadlock") {
  CHECK_THAT(first_failure(run_steps(
                 R"json({"op": "to_local", "in": "sizes", "out": "n"}, {"op": "flatten", "in": "own", "out": "f"},
    {"op": "all_to_all", "in": ["f", "n"], "out": "y"}, {"op": "sum", "in": "y", "out": "part"},
    {"op": "from_local", "in": "part", "args": {"placements": "P(sum)"}, "out": "loss"},
    {"op": "backward", "in": "loss", "when": {"ranks": [0]}})json")),
             mentions("deadlock"));
}

TEST_CASE("a detached message carries no gradient, and unshard passes a replica through") {
  CHECK(first_failure(run_steps(R"json({"op": "detach", "in": "own", "out": "d"},
    {"op": "send", "in": "d", "args": {"dst": 1}, "when": {"ranks": [0]}},
    {"op": "recv", "args": {"src": 0, "shape": [1, 2]}, "out": "log", "when": {"ranks": [1]}},
    {"op": "sum", "in": "x", "out": "loss"}, {"op": "backward", "in": "loss", "expect": {"collectives": {}}},
    {"op": "unshard", "in": "x", "out": "r"},
    {"op": "unshard", "in": ["r", "x"], "out": ["a", "b"], "expect": {"equals": "x", "collectives": {"all_gather": 1}}})json")) ==
        "none");
}

TEST_CASE("a leaf and its loss may be on different meshes, or different stages") {
  const auto run_on_two_meshes = [](std::string_view mesh, std::string_view steps) {
    return first_failure(run_text(fmt::format(R"json({{"mesh": {{"shape": [2, 3], "names": ["pp", "tp"]}},
      "meshes": {{"inner": {{"slice": ["tp"]}}}}, "tensors": {{"w": {{"shape": [], {} "requires_grad": true}}}},
      "steps": [{{"op": "to_local", "in": "w", "out": "own"}}, {}]}})json",
                                              mesh, steps)));
  };
  const std::string inner = R"("mesh": "inner",)";
  const std::string end =
      R"(, {"op": "backward", "in": "loss"}, {"op": "check", "in": "w.grad", "expect": {"data": 1}, "when": {"ranks": [0, 1, 2]}})";
  const std::string on_root = R"({"op": "from_local", "in": "own", "out": "loss"})";
  CHECK(run_on_two_meshes(inner, on_root + end) == "none");
  CHECK(run_on_two_meshes("", R"({"op": "from_local", "in": "own", "args": {"mesh": "inner"}, "out": "loss"})" + end) ==
        "none");
  CHECK_THAT(run_on_two_meshes(inner, R"({"op": "all_reduce", "in": "own", "args": {"mesh_dim": "tp"}, "out": "own"},
    {"op": "identity", "in": "own", "args": {"mesh_dim": "tp", "backward": "all_reduce"}, "out": "own"},)" +
                                          on_root + end),
             mentions("gradient_mismatch"));
  CHECK(
      run_on_two_meshes(
          inner, R"({"op": "send", "in": "own", "args": {"mesh_dim": "pp", "dst": 1}, "when": {"coords": {"pp": [0]}}},
    {"op": "recv", "args": {"mesh_dim": "pp", "src": 0, "shape": []}, "out": "got", "when": {"coords": {"pp": [1]}}},
    {"op": "from_local", "in": "got", "args": {"mesh": "inner"}, "out": "loss", "when": {"coords": {"pp": [1]}}})" +
                     end) == "none");
}

TEST_CASE("each iteration starts from the latest value, as a fresh leaf") {
  const ScenarioResult result =
      run_steps(R"({"op": "square", "in": "x", "out": "s"}, {"op": "sum", "in": "s", "out": "loss"},
    {"op": "backward", "in": "loss"},
    {"op": "_foreach_add", "in": [["x"], ["x.grad"]], "args": {"alpha": 0.5}, "out": ["x"]},
    {"op": "check", "in": "x.grad", "when": {"iterations": [2]}, "expect": {"data": [8, 16, 24, 32, 40, 48]}})",
                R"("iterations": 3,)");
  CHECK(first_failure(result) == "none");
}

TEST_CASE("a clipping coefficient serves tensors on other meshes") {
  const ScenarioResult result = run_text(R"json({"mesh": {"shape": [2, 2], "names": ["dp", "tp"]},
    "meshes": {"inner": {"slice": ["tp"]}},
    "tensors": {"a": {"shape": [2], "placements": ["S(0)", "R"], "data": [3, 4]},
                "b": {"shape": [3], "mesh": "inner", "placements": ["S(0)"], "data": [5, 10, 15]}},
    "steps": [{"op": "_foreach_norm", "in": [["a"]], "out": ["n"], "expect": [{"data": 5, "collectives": {}}]},
              {"op": "_foreach_div", "in": [["a", "b"], "n"], "out": ["c", "d"],
               "expect": [{"data": [0.6, 0.8]}, {"data": [1, 2, 3], "placements": ["S(0)"]}]}]})json");
  CHECK(first_failure(result) == "none");
}

TEST_CASE("a rank's refusal of its own data is a failure, and bad steps are input errors") {
  CHECK_THAT(first_failure(run_steps(R"({"op": "coordinate", "out": "c"},
                                        {"op": "index_select", "in": ["own", "c"], "args": {"dim": 1}, "out": "y"})")),
             mentions("value_mismatch at y: the call is refused"));
  const auto [steps, cause] = GENERATE(table<std::string, std::string>(
      {{R"({"op": "add", "in": ["x", "own"], "out": "y"})", "use to_local or from_local"},
       {R"({"op": "all_reduce", "in": "x", "out": "y"})", "needs a per-rank tensor"},
       {R"({"op": "all_redcue", "in": "own", "out": "y"})", R"(did you mean "all_reduce")"},
       {R"({"op": "check", "in": "x"})", "nothing to check"},
       {R"({"op": "neg", "in": "x"})", R"("out" names 0)"},
       {R"({"op": "backward", "in": "x"})", "needs a scalar"},
       {R"({"op": "reduce_scatter", "in": "own", "out": "y"})", "into 3 equal parts"},
       {R"({"op": "neg", "in": "x", "out": "y", "when": {"ranks": [0], "coords": {"p": [1]}}})", "would never run"},
       {R"({"op": "neg", "in": "own", "out": "y", "when": {"ranks": [0]}}, {"op": "neg", "in": "y", "out": "z"})",
        "no value on ranks 1-2"},
       {R"({"op": "index_select", "in": ["x", "sizes"], "args": {"dim": 1}, "out": "y"})", "steps[1]"}}));
  CHECK_THROWS_WITH(run_steps(steps), mentions(cause));
}

TEST_CASE("checks that the settings leave out are counted, and the order is still checked") {
  const std::string wrong = R"json({"op": "sum", "in": "x", "out": "y", "rule": "S(0) -> P(avg)"})json";
  CHECK_THAT(first_failure(run_steps(wrong)), mentions("value_mismatch at y"));
  for (const RunSettings& settings : {RunSettings{.shapes_only = true}, RunSettings{.reference = false}}) {
    const ScenarioResult result = run_steps(wrong, "", settings);
    CHECK(result.checks == 0);
    CHECK(result.checks_not_run == 1);
    CHECK_THAT(first_failure(run_steps(R"({"op": "barrier", "when": {"ranks": [1]}})", "", settings)),
               mentions("deadlock"));
  }
}

}  // namespace
}  // namespace shardsim::internal
