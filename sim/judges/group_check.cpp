#include "sim/judges/group_check.hpp"

#include <fmt/ranges.h>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

std::string describe_group(const std::vector<int>& group) {
  constexpr ptrdiff_t most_shown = 16;
  const auto end = group.begin() + std::min(most_shown, std::ssize(group));
  return fmt::format("[{}{}]", fmt::join(group.begin(), end, ", "), end == group.end() ? "" : ", ...");
}

/// Empty if `expected` lists each group once.
std::string find_difference(const Mesh& mesh, int dim, const std::vector<std::vector<int>>& expected) {
  std::vector<bool> is_listed(mesh.world_size());
  for (const std::vector<int>& group : expected) {
    const int rank = group.front();
    if (!mesh.has(rank)) return fmt::format("rank {} is not in the mesh", rank);
    if (const std::vector<int> actual = mesh.group(rank, {dim}); actual != group) {
      return fmt::format("rank {} is in {}, but {} was expected", rank, describe_group(actual), describe_group(group));
    }
    if (is_listed[rank]) return fmt::format("{} is listed twice", describe_group(group));
    is_listed[rank] = true;
  }
  for (const std::vector<int>& group : mesh.groups({dim})) {
    if (!is_listed[group.front()]) return fmt::format("{} is a group too, but is not listed", describe_group(group));
  }
  return "";
}

}  // namespace

std::optional<Failure> check_groups(const ExpectedGroups& expected) {
  const std::string difference = find_difference(expected.mesh, expected.dim, expected.groups);
  if (difference.empty()) return std::nullopt;
  return Failure{FailureKind::Expectation, expected.mesh_name,
                 fmt::format("mesh {} has other groups along {}\n{}", in_quotes(expected.mesh_name),
                             in_quotes(expected.mesh.names()[expected.dim]), difference),
                 expected.source};
}

}  // namespace shardsim::internal
