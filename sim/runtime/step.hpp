#pragma once

#include "core/ops/registry.hpp"
#include "sim/input/meshes.hpp"
#include "sim/runtime/engine.hpp"
#include "sim/runtime/names.hpp"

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

/// Part of a group takes an all_to_all with split sizes. Its shapes need every member's sizes, so lowering stops.
struct IncompleteGroup : Fault {
  IncompleteGroup(const std::string& message, int present, int absent)
      : Fault("deadlock", message), present(present), absent(absent) {}

  /// Two members of one group.
  int present;
  int absent;
};

/// A step that is not an op.
struct StepKind {
  /// Refuses other arguments than `args`, lowers the step, and gives the results that "out" names.
  Values operator()(const Step& step) const {
    step.allow_args(args);
    return lower(step);
  }

  /// Null for those that the program itself takes.
  Values (*lower)(const Step&);
  /// For people.
  std::string_view operands;
  std::vector<std::string_view> args;
};

using StepKinds = std::map<std::string, StepKind, std::less<>>;

StepKinds communication_steps();
/// All of them, by name.
const StepKinds& step_kinds();
/// Null for an op, and for `check` and `backward`.
const StepKind* find_step(std::string_view name);

/// A built-in op, a user's op, or a `_foreach` of one.
Values lower_op_step(const Step& step);

}  // namespace shardsim::internal
