#include <fmt/format.h>

#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

/// On a mesh of 2 "dp" by 3 "tp", `x` is [1] on rank 0, [2] on rank 1, and so on. `more` holds further keys.
ScenarioResult run_on_six(std::string_view steps, std::string_view more = "") {
  return run_text(fmt::format(R"json({{"mesh": {{"shape": [2, 3], "names": ["dp", "tp"]}}, {}
    "tensors": {{"X": {{"shape": [6], "placements": "S(0), S(0)", "data": [1, 2, 3, 4, 5, 6]}}}},
    "steps": [{{"op": "to_local", "in": "X", "out": "x"}}, {}]}})json",
                              more, steps));
}

TEST_CASE("group_size gives each rank the size of its group") {
  const auto [mesh_dim, size] =
      GENERATE(table<std::string, int>({{R"("dp")", 2}, {R"("tp")", 3}, {R"(["dp", "tp"])", 6}}));
  const std::string steps = fmt::format(R"({{"op": "group_size", "args": {{"mesh_dim": {0}}}, "out": "n",
    "expect": {{"dtype": "int64", "shards": [[{1}], [{1}], [{1}], [{1}], [{1}], [{1}]], "collectives": {{}}}}}})",
                                        mesh_dim, size);
  CHECK(first_failure(run_on_six(steps)) == "none");
}

TEST_CASE("a repeat's index is put into tags") {
  const auto [repeated, single] =
      GENERATE(table<std::string, std::string>({{R"("op": "all_reduce", "in": "x", "out": "y", "args": {)",
                                                 R"("op": "all_reduce", "in": "x", "out": "y", "args": {)"},
                                                {R"("op": "send", "in": "x", "args": {"dst": 1,)",
                                                 R"("op": "recv", "out": "y", "args": {"src": 0, "shape": [1],)"}}));
  const auto outcome = [repeated = repeated, single = single](int first, int second) {
    return first_failure(run_on_six(fmt::format(R"(
      {{"repeat": 2, "steps": [{{{0} "mesh_dim": "dp", "tag": "b{{i}}"}}, "when": {{"ranks": [0]}}}}]}},
      {{{1} "mesh_dim": "dp", "tag": "b{2}"}}, "when": {{"ranks": [3]}}}},
      {{{1} "mesh_dim": "dp", "tag": "b{3}"}}, "when": {{"ranks": [3]}}}})",
                                                repeated, single, first, second)));
  };
  CHECK(outcome(0, 1) == "none");
  CHECK_THAT(outcome(1, 0), mentions("disagree in tag") && mentions("b0") && mentions("b1"));
}

}  // namespace
}  // namespace shardsim::internal
