#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cctype>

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

constexpr std::string_view on_nccl = R"("transport": "nccl",)";
constexpr std::string_view on_gloo = R"("transport": "gloo",)";

/// Steps for some ranks, each from a word: `s` and `r` are an isend and an irecv along "dp", and what follows the
/// letter is their batch. `S` and `R` block. `d` and `t` are an async all_reduce along "dp" and "tp", and `D` and `T`
/// block. `w` waits for all, and `w0` for the first step.
std::string calls_of(std::string_view ranks, const std::vector<std::string>& words) {
  std::vector<std::string> steps;
  for (const std::string& word : words) {
    const bool blocks = std::isupper(word[0]) != 0;
    const std::string rest = word.substr(1);
    const std::string message =
        R"("mesh_dim": "dp", "shift": 1, "shape": [1])" + (rest.empty() ? "" : fmt::format(R"(, "batch": "{}")", rest));
    const std::string out = fmt::format(R"("out": "v{}")", steps.size());
    std::string body;
    if (word[0] == 'w') {
      body = rest.empty() ? R"("op": "wait")" : fmt::format(R"("op": "wait", "in": "v{}")", rest);
    } else if (std::tolower(word[0]) == 's') {
      body = fmt::format(R"("op": "{}send", "in": "x", "args": {{{}}})", blocks ? "" : "i", message);
      if (!blocks) body += ", " + out;
    } else if (std::tolower(word[0]) == 'r') {
      body = fmt::format(R"("op": "{}recv", {}, "args": {{{}}})", blocks ? "" : "i", out, message);
    } else {
      body = fmt::format(R"("op": "all_reduce", "in": "x", {}, "args": {{"mesh_dim": "{}p", "async": {}}})", out,
                         static_cast<char>(std::tolower(word[0])), !blocks);
    }
    steps.push_back(fmt::format(R"({{{}, "when": {{"ranks": [{}]}}}})", body, ranks));
  }
  return fmt::to_string(fmt::join(steps, ", "));
}

using CallWords = std::vector<std::string>;

std::string halves(const CallWords& first, const CallWords& second) {
  return calls_of("0, 1, 2", first) + ", " + calls_of("3, 4, 5", second);
}

TEST_CASE("some orders end on gloo and hang on NCCL") {
  const auto [first, second] = GENERATE(table<CallWords, CallWords>({{{"r", "s", "w"}, {"r", "s", "w"}},
                                                                     {{"s", "R", "w"}, {"s", "R", "w"}},
                                                                     {{"sa", "rb", "w"}, {"sa", "rb", "w"}},
                                                                     {{"sa", "T", "ra", "w"}, {"sa", "T", "ra", "w"}},
                                                                     {{"s", "D", "w"}, {"D", "R"}},
                                                                     {{"d", "S", "w"}, {"R", "D"}},
                                                                     {{"s", "r"}, {"s", "r"}},
                                                                     {{"sa", "ra", "w0", "D", "w"}, {"R", "D", "S"}}}));
  const std::string steps = halves(first, second);
  CAPTURE(steps);
  CHECK_THAT(first_failure(run_on_six(steps, on_nccl)), mentions("deadlock") && mentions("cycle: 0 -> 3 -> 0"));
  const ScenarioResult gloo = run_on_six(steps, on_gloo);
  CHECK(first_failure(gloo) == "none");
  CHECK(gloo.warnings.empty());
  const ScenarioResult unnamed = run_on_six(steps);
  CHECK(first_failure(unnamed) == "none");
  REQUIRE(unnamed.warnings.size() == 1);
  CHECK(unnamed.warnings[0].kind == WarningKind::MayHangOnNccl);
}

TEST_CASE("other orders end on both") {
  const auto [first, second] = GENERATE(table<CallWords, CallWords>({{{"ra", "sa", "w"}, {"ra", "sa", "w"}},
                                                                     {{"s", "r", "w"}, {"r", "s", "w"}},
                                                                     {{"sa", "ra", "w"}, {"S", "R"}},
                                                                     {{"s", "T", "w"}, {"T", "R"}},
                                                                     {{"d", "S", "w"}, {"D", "R"}},
                                                                     {{"d", "R", "w"}, {"D", "S"}},
                                                                     {{"d", "d", "w1", "w0"}, {"D", "D"}}}));
  const std::string steps = halves(first, second);
  CAPTURE(steps);
  CHECK(first_failure(run_on_six(steps, on_nccl)) == "none");
  CHECK(run_on_six(steps).warnings.empty());
}

TEST_CASE("async collectives may be posted in crossed orders, and still give their sums") {
  const auto expect = [](std::string_view ranks, std::string_view along_dp, std::string_view along_tp) {
    return fmt::format(R"(, {{"op": "check", "in": ["{}", "{}"], "when": {{"ranks": [{}]}}, "expect": [
      {{"shards": [[5], [7], [9], [5], [7], [9]]}}, {{"shards": [[6], [6], [6], [15], [15], [15]]}}]}})",
                       along_dp, along_tp, ranks);
  };
  const auto crossed = [](const CallWords& first, const CallWords& second) {
    return calls_of("0, 4, 5", first) + ", " + calls_of("1, 2, 3", second);
  };
  CHECK(first_failure(run_on_six(crossed({"d", "T", "w"}, {"T", "D"}) + expect("0, 4, 5", "v0", "v1") +
                                 expect("1, 2, 3", "v1", "v0"))) == "none");
  CHECK_THAT(first_failure(run_on_six(crossed({"d", "w", "T"}, {"T", "D"}))), mentions("deadlock"));
  CHECK_THAT(first_failure(run_on_six(calls_of("0", {"d"}))), mentions("deadlock") && mentions("rank 3 has finished"));
}

TEST_CASE("a rank that comes late to a step meets those that are waiting in it, once") {
  CHECK(first_failure(run_on_six(R"(
    {"op": "recv", "out": "r", "args": {"mesh_dim": "tp", "src": 1, "shape": [1]}, "when": {"ranks": [0]}},
    {"op": "all_reduce", "in": "x", "out": "a", "args": {"mesh_dim": "dp"}, "when": {"ranks": [0, 3]}},
    {"op": "send", "in": "x", "args": {"mesh_dim": "tp", "dst": 0}, "when": {"ranks": [1]}},
    {"op": "neg", "in": "x", "out": "x", "when": {"ranks": [0, 3]}},
    {"op": "all_reduce", "in": "x", "out": "b", "args": {"mesh_dim": "dp"}, "when": {"ranks": [0]}},
    {"op": "neg", "in": "a", "out": "a", "when": {"ranks": [3]}},
    {"op": "all_reduce", "in": "x", "out": "b", "args": {"mesh_dim": "dp"}, "when": {"ranks": [3]}},
    {"op": "check", "in": "b", "expect": {"data": [-5]}, "when": {"ranks": [0, 3]}})")) == "none");
}

TEST_CASE("an async result is read only after its wait") {
  const std::string post = R"({"op": "all_reduce", "in": "x", "out": "x", "args": {"mesh_dim": "dp", "async": true}},)";
  const std::string read = R"({"op": "neg", "in": "x", "out": "y"})";
  CHECK_THAT(first_failure(run_on_six(post + R"({"op": "wait", "when": {"coords": {"dp": [0]}}},)" + read)),
             mentions("collective_mismatch at y: x is read on ranks 3-5 before the wait for its all_reduce"));
  CHECK(first_failure(run_on_six(post + R"({"op": "wait", "in": "x"},)" + read)) == "none");
  CHECK(first_failure(run_on_six(R"({"op": "barrier", "args": {"async": true}}, {"op": "wait"})")) == "none");
}

TEST_CASE("gradients pass async collectives and batches, and hang nothing on NCCL") {
  CHECK(first_failure(run_text(R"json({"mesh": {"shape": [3]}, "transport": "nccl",
    "tensors": {"X": {"shape": [3], "placements": "S(0)", "data": [1, 2, 3], "requires_grad": true}},
    "steps": [{"op": "to_local", "in": "X", "out": "x"},
      {"op": "irecv", "out": "left", "args": {"shift": 1, "shape": [1], "batch": "ring"}},
      {"op": "isend", "in": "x", "args": {"shift": 1, "batch": "ring"}},
      {"op": "all_reduce", "in": "x", "out": "total", "args": {"async": true}}, {"op": "wait"},
      {"op": "mul", "in": ["left", "total"], "out": "y"},
      {"op": "from_local", "in": "y", "out": "Y", "args": {"placements": "S(0)"}, "expect": {"data": [18, 6, 12]}},
      {"op": "sum", "in": "Y", "out": "loss"}, {"op": "backward", "in": "loss"},
      {"op": "check", "in": "X.grad", "expect": {"data": [12, 12, 12]}}]})json")) == "none");
}

TEST_CASE("calls meet only in one group, whatever its members") {
  const std::string meshes = R"("meshes": {"experts": {"unflatten": "tp", "shape": [3, 1], "names": ["ep", "etp"]},
    "own": {"slice": ["tp"]}, "world": {"flatten": ["dp", "tp"]}, "again": {"flatten": ["dp", "tp"]}},)";
  const auto outcome = [&](std::string_view ours, std::string_view theirs) {
    return first_failure(run_on_six(fmt::format(R"(
      {{"op": "barrier", "args": {{"mesh_dim": {}}}, "when": {{"ranks": [0]}}}},
      {{"op": "barrier", "args": {{"mesh_dim": {}}}, "when": {{"ranks": [1, 2, 3, 4, 5]}}}})",
                                                ours, theirs),
                                    meshes));
  };
  CHECK_THAT(outcome(R"("tp")", R"("ep")"), mentions("deadlock") && mentions("tp and ep have the same members"));
  CHECK_THAT(outcome(R"("world")", R"("again")"), mentions("deadlock"));
  CHECK(outcome(R"("world")", R"(["dp", "tp"])") == "none");
  CHECK(outcome(R"("ep")", R"(["ep", "etp"])") == "none");
  CHECK(first_failure(run_on_six(R"json(
    {"op": "sum", "in": "x", "out": "s"},
    {"op": "from_local", "in": "s", "out": "S", "args": {"mesh": "own", "placements": "P(sum)"}},
    {"op": "redistribute", "in": "S", "out": "a", "args": {"placements": "R"}, "when": {"coords": {"tp": [0]}}},
    {"op": "all_reduce", "in": "s", "out": "b", "args": {"mesh_dim": "tp"}, "when": {"coords": {"tp": [1, 2]}}})json",
                                 meshes)) == "none");
  CHECK_THAT(first_failure(run_on_six(R"(
    {"op": "send", "in": "x", "args": {"mesh_dim": "tp", "dst": 1}, "when": {"ranks": [0]}},
    {"op": "recv", "out": "y", "args": {"mesh_dim": "ep", "src": 0, "shape": [1]}, "when": {"ranks": [1]}})",
                                      meshes)),
             mentions("deadlock") && mentions("a message stays in one group"));
}

TEST_CASE("what a program takes on trust is a weak check") {
  const std::string step = R"({"op": "on_trust", "in": "x", "args": {"reason": "it was measured elsewhere"}})";
  CHECK(run_on_six(step).passed());
  CHECK(first_failure(run_on_six(step, R"("strict": true,)")) == "weak_check at x: x: it was measured elsewhere");
}

TEST_CASE("a tag is quoted as it was written") {
  CHECK_THAT(first_failure(run_text(R"({"mesh": {"shape": [2]}, "steps": [
      {"op": "barrier", "args": {"tag": "4"}, "when": {"ranks": 0}}, {"op": "barrier", "args": {"tag": 4}, "when": {"ranks": 1}}]})")),
             mentions(R"(tag "4" ()") && mentions("tag 4 ("));
}

}  // namespace
}  // namespace shardsim::internal
