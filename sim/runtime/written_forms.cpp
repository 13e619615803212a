#include "sim/runtime/written_forms.hpp"

#include <algorithm>

#include "core/base/text.hpp"
#include "core/exec/folding.hpp"

namespace shardsim::internal {

std::string with_index(const std::string& name, std::optional<int> index) {
  return index ? replaced(name, index_marker, std::to_string(*index)) : name;
}

std::optional<Operation> indexed(const Operation& operation, std::optional<int> index) {
  if (!index) return std::nullopt;
  const auto texts_of = [](auto& one) {
    std::vector<decltype(&std::get<operation::Unshard>(one).tag)> texts;
    if (auto* unshard = std::get_if<operation::Unshard>(&one)) texts = {&unshard->tag};
    if (auto* collective = std::get_if<operation::Collective>(&one)) texts = {&collective->call.tag};
    if (auto* end = std::get_if<operation::MessageEnd>(&one)) texts = {&end->tag, &end->batch};
    return texts;
  };
  const auto has_marker = [](const std::string* text) { return text->find(index_marker) != std::string::npos; };
  if (std::ranges::none_of(texts_of(operation), has_marker)) return std::nullopt;
  Operation settled = operation;
  for (std::string* text : texts_of(settled)) *text = with_index(*text, index);
  return settled;
}

Placements placements_on(const Mesh& mesh, const WrittenPlacements& written) {
  Placements placements(mesh.ndim());
  if (const auto* listed = std::get_if<Placements>(&written.given)) {
    placements = *listed;
  } else {
    for (const WrittenPlacements::ByName& named : std::get<std::vector<WrittenPlacements::ByName>>(written.given)) {
      placements[named.origin.blame([&] { return mesh.dim_named(named.mesh_dim); })] = named.placement;
    }
  }
  Placements unsharded = placements;
  std::ranges::replace_if(unsharded, &Placement::is_shard, Placement::replicate());
  written.origin.blame([&] { check_turns(placements); });
  written.origin.blame([&] { return Layout(mesh.shape(), {}, unsharded); });
  return placements;
}

bool spans(World& world, const Groups& groups, const Mesh& mesh, int dim) {
  return world.overlap(groups.partition, world.by_coordinates(mesh, {dim})) != groups.partition;
}

RankCollective call_of(World& world, const WrittenStep& step, const Spec& from) {
  RankCollective call = step.call;
  call.groups = world.groups(step.axes.mesh, step.axes.dims);
  const MeshDims pending = from.layout().pending();
  if (pending.empty()) return call;
  call.reduction = from.placements()[pending[0]];
  MeshDims spanned;
  bool is_mixed = false;
  for (const int dim : pending) {
    is_mixed = is_mixed || from.placements()[dim] != call.reduction;
    if (spans(world, *call.groups, from.mesh(), dim)) spanned.push_back(dim);
  }
  if (is_mixed) call.divisor = averaged_count(from.layout(), spanned);
  return call;
}

}  // namespace shardsim::internal
