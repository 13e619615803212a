#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/layout/mesh.hpp"
#include "sim/input/json/node.hpp"
#include "sim/model/scenario.hpp"

namespace shardsim::internal {

/// A scenario's "mesh", and the "meshes" derived from it or arranged from its ranks. All readers throw InputError.
class Meshes {
 public:
  explicit Meshes(const Node& scenario);

  /// `user` is blamed if the scenario has no mesh.
  const Mesh& root(const Node& user) const;
  /// The one that the "mesh" key of `object` names, or else the root.
  const Mesh& chosen_by(const Node& object) const;
  /// The one that a "to_mesh" names. Null stands for the root, which has no name.
  const Mesh& named_or_root(const Node& name) const;
  /// The dimensions that a "mesh_dim" (a name or a list) stands for, in the first mesh that has them all: `preferred`,
  /// the root, then the derived meshes in the file's order.
  MeshAxes dims_named(const Node& mesh_dim, const Mesh& preferred) const;
  /// For names that stand elsewhere, such as in a key; `mesh_dim` is only blamed.
  MeshAxes dims_named(const std::vector<std::string>& names, const Mesh& preferred, const Node& mesh_dim) const;

  const std::vector<ExpectedGroups>& expected_groups() const { return expected_; }

 private:
  struct Derived {
    std::string name;
    Node definition;
    std::optional<Mesh> mesh;
  };

  size_t index_named(const Node& name) const;
  /// `pending` holds the meshes that wait for this one.
  const Mesh& derive(size_t index, std::vector<size_t> pending);
  /// As in DTensor, the first mesh that flattens some dimensions has the groups that a list of them stands for. Any
  /// other has groups of its own.
  Mesh flattened(const Mesh& parent, const std::vector<std::string>& names, const std::string& name);
  void read_expectations(size_t index);

  std::optional<Mesh> root_;
  std::vector<Derived> derived_;
  std::vector<Mesh> flattened_;
  std::vector<ExpectedGroups> expected_;
};

}  // namespace shardsim::internal
