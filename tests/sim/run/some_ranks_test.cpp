// Programs on meshes that leave some ranks out.
#include "tests/support/catch.hpp"
#include "tests/support/short_steps.hpp"

namespace shardsim::internal {
namespace {

/// `x` and `w` are on the mesh `train`, and `v` on `serve`. The two have rank 3 in common.
ScenarioResult on_two_meshes(const std::string& steps, const RunSettings& settings = {}, const std::string& more = "") {
  return run_on_line(6, R"json('x': {'shape': [5, 4], 'mesh': 'train', 'placements': ['S(0)', 'R']},
      'w': {'shape': [4, 3], 'mesh': 'train', 'placements': ['R', 'S(1)'], 'requires_grad': true},
      'v': {'shape': [3], 'mesh': 'serve', 'placements': 'S(0)', 'data': [1, 2, 3], 'requires_grad': true})json",
                     steps, settings,
                     more + R"('meshes': {'train': {'shape': [2, 2], 'names': ['dp', 'tp'], 'ranks': [4, 1, 2, 3]},
      'serve': {'shape': [3], 'names': ['shard'], 'ranks': [5, 3, 0]}},)");
}

std::string finding_on_two_meshes(const std::string& steps) { return first_finding(on_two_meshes(steps)); }

const std::string training_loss =
    "{'op': 'mm', 'in': ['x', 'w'], 'out': 'y'}, {'op': 'sum', 'in': 'y', 'out': 'loss'}, ";
const std::string serving_w = R"json({'op': 'redistribute', 'in': 'w', 'out': 'served',
    'args': {'to_mesh': 'serve', 'placements': 'S(0)'})json";

TEST_CASE("ranks outside a tensor's mesh skip its steps", "[some ranks]") {
  const std::string steps =
      training_loss + R"({'op': 'backward', 'in': 'loss', 'expect': {'collectives': {'all_reduce': 1}}},
      {'op': 'square', 'in': 'v', 'out': 'y'}, {'op': 'sum', 'in': 'y', 'out': 'loss'}, {'op': 'backward', 'in': 'loss'},
      {'op': 'check', 'in': 'v.grad', 'expect': {'shards': [[6], [], [], [4], [], [2]]}},
      {'op': 'sub', 'in': ['w', 'w.grad'], 'out': 'w'})";
  CHECK(first_finding(on_two_meshes(steps, {}, "'iterations': 2,")) == "clean");
  CHECK(first_finding(on_two_meshes(steps, {.shapes_only = true, .pictures = true})) == "clean");
}

TEST_CASE("a shard that is expected outside the mesh fails", "[some ranks]") {
  const std::string expect =
      GENERATE("'shards': [[3], [7], [], [2], [], [1]]", "'local_shapes': [[1], [1], [0], [1], [0], [1]]");
  CHECK_THAT(finding_on_two_meshes("{'op': 'check', 'in': 'v', 'expect': {" + expect + "}}"),
             mentions("expected a shard on rank 1, which is outside the mesh"));
}

TEST_CASE("gradients by hand are judged on such a mesh", "[some ranks]") {
  const auto reduced_over = [](const std::string& dim) {
    return finding_on_two_meshes(training_loss +
                                 R"({'op': 'to_local', 'in': 'x', 'out': 'a'}, {'op': 'leaf', 'in': 'w', 'out': 'b'},
        {'op': 'mm', 'in': ['a', 'b'], 'out': 'c'}, {'op': 'sum', 'in': 'c', 'out': 'own'}, {'op': 'backward', 'in': 'own'},
        {'op': 'all_reduce', 'in': 'b.grad', 'out': 'g', 'expect': {'gradient': {'of': 'loss', 'by': 'w'}}, 'args': )" +
                                 dim + "}");
  };
  CHECK(reduced_over("{'mesh_dim': 'dp'}") == "clean");
  CHECK_THAT(reduced_over("{'mesh_dim': 'dp', 'reduce_op': 'avg'}"), mentions("gradient_mismatch at g"));
  CHECK_THAT(reduced_over("{}"), mentions("deadlock"));
}

TEST_CASE("a step moves a tensor to another mesh, and its gradient back", "[some ranks]") {
  CHECK(finding_on_two_meshes(serving_w + R"(, 'expect': {'equals': 'w', 'collectives': {'exchange': 1},
      'local_shapes': [[0, 3], [0], [0], [2, 3], [0], [2, 3]]}},
      {'op': 'mul', 'in': ['served', 'v'], 'out': 'y'}, {'op': 'sum', 'in': 'y', 'out': 'loss'}, {'op': 'backward', 'in': 'loss'},
      {'op': 'check', 'in': 'w.grad', 'expect': {'data': [1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3]}})") == "clean");
  CHECK_THAT(finding_on_two_meshes("{'op': 'neg', 'in': 'w', 'out': 'other'}, " + serving_w +
                                   ", 'expect': {'equals': 'other'}}"),
             mentions("expectation at served"));
  CHECK(finding_on_two_meshes(
            R"({'op': 'redistribute', 'in': 'v', 'out': 'v', 'args': {'to_mesh': null, 'placements': 'R'}},
      {'op': 'check', 'in': 'v', 'expect': {'shards': [[1, 2, 3], [1, 2, 3], [1, 2, 3], [1, 2, 3], [1, 2, 3], [1, 2, 3]]}})") ==
        "clean");
}

TEST_CASE("a move to another mesh is the same call in every iteration", "[some ranks]") {
  CHECK(first_finding(on_two_meshes(serving_w + "}", {}, "'iterations': 2,")) == "clean");
}

TEST_CASE("a move to a pending norm fails if it loses a sign", "[some ranks]") {
  const std::string mesh = GENERATE("'serve'", "null");
  const std::string move =
      "{'op': 'redistribute', 'in': 'v', 'out': 'n', 'args': {'placements': 'P(norm, 2)', 'to_mesh': " + mesh + "}}";
  CHECK(finding_on_two_meshes(move) == "clean");
  CHECK_THAT(finding_on_two_meshes("{'op': 'neg', 'in': 'v', 'out': 'v'}, " + move),
             mentions("value_mismatch at n") && mentions("cannot hold a negative value"));
}

TEST_CASE("a tensor that was made under a when can be moved, if its whole mesh has it", "[some ranks]") {
  const auto made_on = [](const std::string& ranks) {
    return finding_on_two_meshes("{'op': 'neg', 'in': 'w', 'out': 'n', 'when': {'ranks': " + ranks + R"(}},
        {'op': 'redistribute', 'in': 'n', 'out': 'n', 'args': {'to_mesh': 'serve', 'placements': 'R'}})");
  };
  CHECK(made_on("[1, 2, 3, 4]") == "clean");
  CHECK_THROWS_WITH(made_on("[1, 2, 3]"), mentions(R"("n" has no value on)"));
}

TEST_CASE("a step that its ranks cannot take is refused", "[some ranks]") {
  const auto [steps, cause] = GENERATE(table<std::string, std::string>(
      {{"{'op': 'add', 'in': ['w', 'v'], 'out': 'y'}", R"("w" and "v" come from meshes of different ranks)"},
       {"{'op': 'neg', 'in': 'w', 'out': 'y', 'when': {'ranks': 0}}",
        R"("w" comes from a mesh that has none of rank 0)"},
       {"{'op': 'barrier', 'args': {'mesh_dim': 'dp'}, 'when': {'ranks': 0}}", "names has none of rank 0"},
       {serving_w + ", 'when': {'ranks': [1, 2, 3, 4, 5]}}", "leaves out rank 0"},
       {serving_w + "}, {'op': 'sum', 'in': 'served', 'out': 'loss'}, {'op': 'backward', 'in': 'loss', 'when': "
                    "{'ranks': [0, 3, 5]}}",
        "a backward through the move of w needs every rank of both meshes"}}));
  CHECK_THROWS_WITH(on_two_meshes(steps), mentions("test.json:") && mentions(cause));
}

}  // namespace
}  // namespace shardsim::internal
