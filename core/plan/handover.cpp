#include "core/plan/handover.hpp"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

namespace shardsim::internal {
namespace {

Layout without_partials(Layout layout) {
  for (const int dim : layout.pending()) layout = layout.with(dim, Placement::replicate());
  return layout;
}

/// With a first dimension of `count` pieces, which the pending mesh dimensions cut.
Layout with_pieces_stacked(const Layout& layout, int64_t count) {
  Dims shape = layout.shape();
  shape.insert(0, count);
  Layout stacked(layout.mesh_shape(), shape, Placements(layout.mesh_shape().size()));
  for (const int dim : layout.pending()) stacked = stacked.with(dim, Placement::shard(0));
  for (const Layout::Split& split : layout.splits())
    stacked = stacked.with(split.mesh_dim, Placement::shard(split.tensor_dim + 1, split.factor));
  return stacked;
}

/// The layouts worth reducing into. Replicas may share the work, by each taking a slice first.
std::vector<Layout> reduced_layouts(const Layout& from) {
  std::vector<Layout> layouts{without_partials(from)};
  for (int tensor_dim = 0; tensor_dim < from.shape().size(); ++tensor_dim) {
    Layout scattered = layouts[0];
    for (const int dim : from.pending()) scattered = scattered.with(dim, Placement::shard(tensor_dim));
    Layout sliced = scattered;
    for (int dim = 0; dim < from.mesh_shape().size(); ++dim) {
      if (from.placement(dim).is_replicate()) sliced = sliced.with(dim, Placement::shard(tensor_dim));
    }
    layouts.push_back(scattered);
    if (!(sliced == scattered)) layouts.push_back(sliced);
  }
  return layouts;
}

}  // namespace

Handover plan_handover(const Spec& from, const Spec& to) {
  const Layout arrived = without_partials(to.layout());
  const Plan after = make_plan(arrived, to.layout());
  const auto sends = [&](const Layout& source, const Layout& target) {
    return std::make_shared<const DirectSends>(from.mesh(), source, to.mesh(), target);
  };
  const MeshDims pending = from.layout().pending();
  if (pending.empty()) return {{}, false, sends(from.layout(), arrived), arrived, after};

  std::vector<Handover> candidates;
  if (const int64_t count = from.mesh().group_size(pending); product(from.shape()) <= limits::elements / count) {
    candidates.push_back({{},
                          true,
                          sends(with_pieces_stacked(from.layout(), count), with_pieces_stacked(arrived, count)),
                          arrived,
                          after});
  }
  for (const Layout& reduced : reduced_layouts(from.layout()))
    candidates.push_back({make_plan(from.layout(), reduced), false, sends(reduced, arrived), arrived, after});
  return *std::ranges::min_element(candidates, {}, &Handover::elements);
}

}  // namespace shardsim::internal
