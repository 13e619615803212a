#pragma once

#include "core/ops/registry.hpp"
#include "sim/program/engine.hpp"
#include "sim/program/names.hpp"
#include "sim/scenario/meshes.hpp"

namespace shardsim::internal {

/// One step of a scenario as it is being lowered, with what it may refer to.
struct Step {
  /// The tensors under "in", of which there must be between `least` and `most`.
  Values inputs(size_t least, size_t most) const;
  Value input() const { return inputs(1, 1)[0]; }
  /// Refuses any other argument than these.
  void allow_args(const std::vector<std::string_view>& keys) const;
  /// Nothing if it is absent or null.
  std::optional<Node> find_arg(std::string_view key) const;
  Node arg(std::string_view key) const;
  /// As JSON; empty if there is none.
  std::string tag() const;
  /// What "mesh_dim" names. It may be left out on a mesh of one dimension.
  const Groups* groups(const Mesh& preferred) const;
  const Groups* groups() const { return groups(meshes.root(node)); }
  Lowering& lowering() const { return engine.lowering; }

  const Node& node;
  /// Without `aten.` and the like.
  std::string op;
  Engine& engine;
  Names& names;
  const Meshes& meshes;
  const Registry& registry;
};

/// Lowers a step, and gives the results that "out" names.
using StepFunction = Values (*)(const Step&);

/// The steps that are not ops, by name.
const std::map<std::string, StepFunction, std::less<>>& placement_steps();
const std::map<std::string, StepFunction, std::less<>>& communication_steps();
/// Null for any other name.
StepFunction find_step(std::string_view name);

inline constexpr std::string_view foreach_prefix = "_foreach_";

/// A built-in op, a user's op, or a `_foreach` of one.
Values lower_op_step(const Step& step);

}  // namespace shardsim::internal
