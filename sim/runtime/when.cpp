#include "sim/runtime/when.hpp"

namespace shardsim::internal {
namespace {

std::vector<int> read_indices(const Node& list, int count) {
  std::vector<int> indices;
  for (const Node& item : list.items()) indices.push_back(static_cast<int>(item.as_integer(0, count - 1)));
  if (indices.empty()) list.fail("the list is empty, so the step would never run");
  return indices;
}

/// The ranks whose `index_of` is one that `list` has.
template <class IndexOf>
Ranks ranks_at(World& world, const Node& list, int count, const IndexOf& index_of) {
  std::vector<bool> is_listed(count);
  for (const int index : read_indices(list, count)) is_listed[index] = true;
  return world.where([&](int rank) -> bool { return is_listed[index_of(rank)]; });
}

}  // namespace

When::When(const Node& step, const Meshes& meshes, World& world, int iteration_count) : ranks(world.everyone()) {
  const std::optional<Node> when = step.find("when");
  if (!when) return;
  when->allow_keys({"ranks", "coords", "iterations"});
  if (const std::optional<Node> list = when->find("iterations")) iterations = read_indices(*list, iteration_count);
  if (const std::optional<Node> list = when->find("ranks")) {
    ranks = ranks_at(world, *list, world.size(), [](int rank) { return rank; });
  }
  if (const std::optional<Node> coords = when->find("coords")) {
    for (const auto& [name, list] : coords->members()) {
      const auto [mesh, dims] = meshes.dims_named({name}, meshes.root(step), list);
      const Groups& groups = *world.groups(mesh, dims);
      ranks = world.overlap(ranks, ranks_at(world, list, groups.size, [&](int rank) { return groups.index_of(rank); }));
    }
  }
  if (ranks->empty()) when->fail("no rank meets all of these, so the step would never run");
}

}  // namespace shardsim::internal
