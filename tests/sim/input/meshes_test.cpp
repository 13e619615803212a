#include "sim/input/meshes.hpp"

#include "sim/judges/group_check.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/json_text.hpp"

namespace shardsim::internal {
namespace {

Meshes derive(const std::string& definitions) {
  return Meshes(parse(R"({"mesh": {"shape": [2, 4], "names": ["dp", "tp"]}, "meshes": {)" + definitions + "}}"));
}

const std::string backwards = R"(
    "joined": {"concatenate": ["data", "experts"]},
    "experts": {"from": "split", "slice": ["ep"]},
    "split": {"unflatten": "tp", "shape": [2, 2], "names": ["ep", "etp"]},
    "data": {"slice": "dp"},
    "all": {"flatten": ["tp", "dp"]})";

TEST_CASE("a mesh may be derived from one that is defined later") {
  const Meshes meshes = derive(backwards);
  const Mesh& joined = meshes.chosen_by(parse(R"({"mesh": "joined"})"));
  CHECK(joined.group(1, joined.all_dims()) == std::vector{1, 3, 5, 7});
  CHECK(meshes.chosen_by(parse("{}")).size() == 8);
  CHECK(meshes.expected_groups().empty());
  CHECK_THROWS_WITH(meshes.chosen_by(parse(R"({"mesh": "joind"})")), mentions(R"(did you mean "joined")"));
}

TEST_CASE("a mesh_dim is found in the first mesh that has all its names") {
  const Meshes meshes = derive(backwards);
  const Mesh& data = meshes.chosen_by(parse(R"({"mesh": "data"})"));
  const auto group = [&](const std::string& mesh_dim) {
    const auto [mesh, dims] = meshes.dims_named(parse(mesh_dim), data);
    return mesh.group(0, dims);
  };
  CHECK(meshes.dims_named(parse(R"("dp")"), data).mesh == data);
  CHECK(group(R"("tp")") == std::vector{0, 1, 2, 3});
  CHECK(group(R"(["etp", "dp"])") == std::vector{0, 4, 1, 5});
  CHECK_THROWS_WITH(group(R"("etpp")"), mentions(R"(did you mean "etp")"));
  CHECK_THROWS_WITH(group(R"(["all", "ep"])"), mentions("no one mesh"));
  CHECK_THROWS_WITH(group(R"(["dp", "dp"])"), mentions("twice"));
  CHECK_THROWS_WITH(group("[]"), mentions("at least one"));
}

TEST_CASE("expected groups come in any order, but each once and in mesh order") {
  const auto complaint = [](const std::string& groups) {
    const auto failure = check_groups(
        derive(R"("m": {"slice": ["tp"], "expect": {"groups": {"tp": )" + groups + "}}}").expected_groups().at(0));
    return failure ? fmt::format("{} at {}: {}", name_of(failure->kind), failure->at, failure->message) : "";
  };
  CHECK(complaint("[[4, 5, 6, 7], [0, 1, 2, 3]]").empty());
  CHECK_THAT(complaint("[[0, 1, 3, 2], [4, 5, 6, 7]]"),
             mentions("expectation at m") && mentions("rank 0 is in [0, 1, 2, 3]"));
  CHECK_THAT(complaint("[[0, 1, 2, 3]]"), mentions("[4, 5, 6, 7] is a group too"));
  CHECK_THAT(complaint("[[0, 1, 2, 3], [0, 1, 2, 3]]"), mentions("twice"));
}

TEST_CASE("a bad mesh is refused at its place") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("a": {"from": "b", "slice": "dp"}, "b": {"concatenate": ["a"]})", "derived from itself"},
      {R"("a": {})", "meshes.a: expected exactly one"},
      {R"("a": {"slice": "dp", "flatten": "dp"})", "exactly one"},
      {R"("a": {"slice": "dp", "shape": [2]})", "meshes.a.shape"},
      {R"("a": {"slice": "pp"})", "meshes.a.slice: unknown mesh dimension"},
      {R"("a": {"unflatten": "tp", "shape": [3], "names": ["x"]})", "cannot unflatten"},
      {R"("a": {"slice": "dp", "expect": {"groups": {"dp": [[]]}}})", "expected a group"},
      {R"("a": {"slice": "dp", "expect": {"groups": {"dp": [[0, 8]]}}})", "groups.dp[0][1]"}};
  for (const auto& entry : cases) CHECK_THROWS_WITH(derive(entry.first), mentions(entry.second));
  CHECK_THROWS_WITH(Meshes(parse(R"({"mesh": {"shape": [2], "ranks": [1, 1]}})")), mentions("mesh.ranks"));
  CHECK_THROWS_WITH(Meshes(parse(R"({"meshes": {"a": {"slice": "dp"}}})")), mentions(R"(have a "mesh")"));
}

}  // namespace
}  // namespace shardsim::internal
