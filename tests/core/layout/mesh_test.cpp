#include "core/layout/mesh.hpp"

#include <future>
#include <numeric>

#include "core/base/random.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

using RankLists = std::vector<std::vector<int>>;

TEST_CASE("a mesh follows its rank order") {
  Random random(4);
  for (int trial = 0; trial < 100; ++trial) {
    const Dims shape{random.between(1, 3), random.between(1, 4), random.between(1, 4)};
    std::vector<int> ranks(product(shape));
    std::iota(ranks.begin(), ranks.end(), 0);
    for (int64_t i = 1; i < std::ssize(ranks); ++i) std::swap(ranks[i], ranks[random.below(i + 1)]);
    const Mesh mesh(shape, {"a", "b", "c"}, ranks);
    const Mesh ends = mesh.flatten({"a", "c"}, "ac");
    REQUIRE(mesh.group(ranks.back(), mesh.all_dims()) == ranks);
    REQUIRE(ends.groups({0}) == mesh.groups({0, 2}));
    REQUIRE(ends.unflatten("ac", {shape[0], shape[2]}, {"x", "y"}) == mesh.slice({"a", "c"}));
    const int64_t position = random.below(std::ssize(ranks));
    const int rank = ranks[position];
    const Dims at = unravel(position, shape);
    REQUIRE(mesh.coordinates(rank) == at);
    REQUIRE(ends.coordinate(rank, 0) == at[0] * shape[2] + at[2]);
    REQUIRE(mesh.member(rank, {2, 0}, mesh.index_in_group(rank, {2, 0})) == rank);
  }
}

TEST_CASE("derived meshes cover every rank") {
  const Mesh mesh({2, 4}, {"dp", "tp"});
  const Mesh split = mesh.unflatten("tp", {2, 2}, {"ep", "etp"});
  const Mesh joined = Mesh::concatenate({mesh.slice({"dp"}), split.slice({"etp"})});
  CHECK(split.groups({split.dim_named("ep")}) == RankLists{{0, 2}, {1, 3}, {4, 6}, {5, 7}});
  CHECK(joined.groups({0, 1}) == RankLists{{0, 1, 4, 5}, {2, 3, 6, 7}});
  CHECK(joined.size() == 4);
  CHECK(joined.world_size() == 8);
  CHECK(split.flatten({"ep", "etp"}, "again") == mesh.slice({"tp"}));
  CHECK(mesh.flatten({"dp", "tp"}, "all").hash() == Mesh({8}).hash());
  CHECK_FALSE(Mesh({2}) == Mesh({2}, {}, {1, 0}));
}

TEST_CASE("impossible meshes are refused") {
  const Mesh mesh({2, 2, 3}, {"dp", "cp", "tp"});
  CHECK_THROWS_WITH(Mesh({2, 0}), mentions("below 1"));
  CHECK_THROWS_WITH(Mesh({2048, INT64_MAX}), mentions("limit"));
  CHECK_THROWS_WITH(Mesh(Dims::filled(9, 1)), mentions("at most 8"));
  CHECK_THROWS_WITH(Mesh({2, 2}, {"a"}), mentions("needs 2 names"));
  CHECK_THROWS_WITH(Mesh({2, 2}, {"a", "a"}), mentions("twice"));
  CHECK_THROWS_WITH(Mesh({2}, {}, {1, 1}), mentions("rank 1 twice"));
  CHECK_THROWS_WITH(Mesh({2}, {}, {0, 2}), mentions("from 0 to 1"));
  CHECK_THROWS_WITH(mesh.slice({"tpp"}), mentions("did you mean \"tp\""));
  CHECK_THROWS_WITH(mesh.unflatten("tp", {2, 2}, {"a", "b"}), mentions("of size 3"));
  CHECK_THROWS_WITH(mesh.flatten({"dp", "tp"}, "x").unflatten("x", {3, 2}, {"a", "b"}), mentions("evenly spaced"));
  CHECK_THROWS_WITH(Mesh::concatenate({mesh.flatten({"cp", "tp"}, "x"), mesh.slice({"tp"})}), mentions("overlap"));
  CHECK_THROWS_WITH(Mesh::concatenate({mesh, Mesh({2})}), mentions("one arrangement of ranks"));
}

TEST_CASE("a mesh made on one thread works on others", "[threads]") {
  const Mesh root = std::async(std::launch::async, [] { return Mesh({2, 2}, {"dp", "tp"}, {3, 2, 1, 0}); }).get();
  std::vector<std::future<Mesh>> derived(4);
  for (auto& mesh : derived) {
    mesh = std::async(std::launch::async, [&] { return root.flatten({"tp", "dp"}, "all"); });
  }
  for (auto& mesh : derived) CHECK(mesh.get().groups({0}) == RankLists{{3, 1, 2, 0}});
}

}  // namespace
}  // namespace shardsim::internal
