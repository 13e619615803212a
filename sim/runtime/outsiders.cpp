#include "sim/runtime/outsiders.hpp"

#include <optional>
#include <variant>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

const Mesh* mesh_of(const Group& group) {
  const auto* axes = std::get_if<MeshAxes>(&group);
  return axes != nullptr ? &axes->mesh : nullptr;
}

const Mesh* mesh_of(const std::optional<Group>& group) { return group ? mesh_of(*group) : nullptr; }

/// The mesh on which its arguments say that it works, or null.
const Mesh* mesh_named_by(const Operation& operation) {
  return std::visit(
      [](const auto& kind) -> const Mesh* {
        if constexpr (requires { kind.group; }) return mesh_of(kind.group);
        if constexpr (requires { kind.same_on; }) return mesh_of(kind.same_on);
        if constexpr (requires { kind.mesh; }) return &kind.mesh;
        return nullptr;
      },
      operation);
}

}  // namespace

Ranks Outsiders::of(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : world_.nobody();
}

void Outsiders::note(const std::string& name, Ranks ranks, Ranks holders) {
  if (by_name_.empty() && ranks == holders) return;
  by_name_[name] = world_.minus(world_.unite(of(name), ranks), holders);
}

Ranks Outsiders::holding_operands(const Step& step, Ranks ranks) const {
  Ranks holders = ranks;
  const Operand* narrowest = nullptr;
  for (const Operand& operand : step.operands) {
    const Ranks own = world_.minus(ranks, of(operand.name));
    if (own->empty())
      refuse("{} comes from a mesh that has none of {}", in_quotes(operand.name), describe_ranks(ranks->ranks()));
    if (world_.covers(own, holders)) continue;
    if (narrowest != nullptr && !world_.covers(holders, own)) {
      refuse(R"({} and {} come from meshes of different ranks; move one with the "to_mesh" of a redistribute)",
             in_quotes(narrowest->name), in_quotes(operand.name));
    }
    narrowest = &operand;
    holders = own;
  }
  return holders;
}

Ranks Outsiders::takers_of(const Step& step, Ranks ranks) const {
  // A gradient may come back to an outsider of the loss, in a message or from another mesh.
  if (std::holds_alternative<operation::Backward>(step.operation)) return ranks;
  const Ranks holders = by_name_.empty() ? ranks : holding_operands(step, ranks);
  if (const auto* move = std::get_if<operation::Redistribute>(&step.operation); move != nullptr && move->to_mesh)
    return world_.unite(holders, world_.overlap(ranks, world_.ranks_of(*move->to_mesh)));
  const Mesh* mesh = mesh_named_by(step.operation);
  if (mesh == nullptr || mesh->covers_world()) return holders;
  const Ranks takers = world_.overlap(holders, world_.ranks_of(*mesh));
  if (takers->empty()) refuse("the mesh that this step names has none of {}", describe_ranks(holders->ranks()));
  return takers;
}

}  // namespace shardsim::internal
