#include "core/plan/plan.hpp"

#include <algorithm>
#include <optional>

#include "core/plan/exchange.hpp"

namespace shardsim::internal {
namespace {

bool saves_a_fifth(double cheaper, double dearer) { return cheaper < dearer && 5 * cheaper <= 4 * dearer; }

double shard_elements(const Layout& layout) { return static_cast<double>(product(layout.largest_shape())); }

Layout replicated_on(Layout layout, const MeshDims& dims) {
  for (const int dim : dims) layout = layout.with(dim, Placement::replicate());
  return layout;
}

PlanStep local_step(const Layout& from, const Layout& to) {
  return {CollectiveKind::Chunk, {}, from, to, 0, std::make_shared<const Overlap>(from, to)};
}

bool hold_the_same(const Layout& a, const Layout& b) {
  const auto real_splits = [](const Layout& layout) {
    Layout::Splits splits;
    for (int dim = 0; dim < layout.shape().size(); ++dim) {
      for (const Layout::Split& split : layout.splits()) {
        if (split.tensor_dim == dim && layout.mesh_shape()[split.mesh_dim] > 1) splits.push_back(split);
      }
    }
    return splits;
  };
  return real_splits(a) == real_splits(b);
}

/// The one step that moves shards, with any Partials left pending; none if all is in place.
std::optional<PlanStep> plan_move(const Layout& from, const Layout& to) {
  if (hold_the_same(from, to)) return std::nullopt;
  PlanStep step = local_step(from, to);
  step.dims = step.overlap->crossed();
  if (step.dims.empty()) return step;

  const bool gathers = std::ranges::none_of(step.dims, [&](int dim) { return to.placement(dim).is_shard(); });
  const bool transposes = std::ranges::all_of(step.dims, [&](int dim) {
    return to.placement(dim).is_shard() && to.placement(dim).dim != from.placement(dim).dim;
  });
  if (!gathers && !transposes) return plan_exchange(from, to, step.overlap);

  step.kind = gathers ? CollectiveKind::AllGather : CollectiveKind::AllToAll;
  step.elements = static_cast<double>(count_along(from.mesh_shape(), step.dims) - 1) *
                  static_cast<double>(step.overlap->largest_supply());
  if (!saves_a_fifth(static_cast<double>(most_lacking(*step.overlap, from, to)), step.elements)) return step;
  PlanStep direct = plan_exchange(from, to, step.overlap);
  return saves_a_fifth(direct.elements, step.elements) ? direct : step;
}

/// Reduces `pending` into `middle`, which no rank needs another's shard for, and then moves to `to`.
Plan reduce_through(const Layout& from, const MeshDims& pending, const Layout& middle, const Layout& to) {
  MeshDims scattered;
  MeshDims whole;
  Layout cut = middle;
  for (const int dim : pending) {
    (middle.placement(dim).is_shard() ? scattered : whole).push_back(dim);
    if (!middle.placement(dim).is_shard()) cut = cut.with(dim, from.placement(dim));
  }
  Plan plan;
  if (!scattered.empty()) {
    const auto others = static_cast<double>(count_along(from.mesh_shape(), scattered) - 1);
    plan.steps.push_back({CollectiveKind::ReduceScatter, scattered, from, cut, others * shard_elements(cut),
                          std::make_shared<const Overlap>(from, cut)});
  } else if (!hold_the_same(from, cut)) {
    plan.steps.push_back(local_step(from, cut));
  }
  if (!whole.empty()) {
    const auto size = static_cast<double>(count_along(from.mesh_shape(), whole));
    plan.steps.push_back({CollectiveKind::AllReduce, whole, cut, middle, 2 * (size - 1) * shard_elements(cut) / size});
  }
  if (std::optional<PlanStep> move = plan_move(middle, to)) plan.steps.push_back(std::move(*move));
  return plan;
}

/// The layouts worth reducing into, the most natural first.
std::vector<Layout> middles(const Layout& from, const MeshDims& pending, const Layout& to) {
  Layout sliced = replicated_on(from, pending);
  Layout scattered = sliced;
  for (const Layout::Split& split : to.splits()) {
    if (from.placement(split.mesh_dim).is_shard()) continue;
    scattered = scattered.with(split.mesh_dim, to.placement(split.mesh_dim));
    if (!pending.contains(split.mesh_dim)) sliced = sliced.with(split.mesh_dim, to.placement(split.mesh_dim));
  }
  if (Overlap(from, to).crossed().empty()) return {to, sliced};

  // A gather follows anyway, so a scatter along every pending dimension may cost less than an all-reduce.
  Layout spread = scattered;
  for (const int dim : pending) {
    if (spread.placement(dim).is_shard()) continue;
    const Dims local = spread.largest_shape();
    spread = spread.with(dim, Placement::shard(static_cast<int>(std::ranges::max_element(local) - local.begin())));
  }
  return {scattered, spread, sliced};
}

Plan plan_reduction(const Layout& from, const MeshDims& pending, const Layout& to) {
  std::optional<Plan> best;
  const std::vector<Layout> candidates = middles(from, pending, to);
  for (auto middle = candidates.begin(); middle != candidates.end(); ++middle) {
    if (std::find(candidates.begin(), middle, *middle) != middle) continue;
    Plan plan = reduce_through(from, pending, *middle, to);
    const auto is_better = [&](const Plan& other) {
      if (other.calls() == 1) return saves_a_fifth(plan.elements(), other.elements());
      return std::pair(plan.elements(), plan.calls()) < std::pair(other.elements(), other.calls());
    };
    if (!best || is_better(*best)) best = std::move(plan);
  }
  return best.value_or(Plan{});
}

bool stays_pending(const Placement& from, const Placement& to) {
  return from == to || (from.is_partial(Reduction::Masked) && to.is_partial(Reduction::Sum));
}

/// Whether a Partial needs all ranks but one to hold its identity, and not the value.
bool needs_identity(const Placement& partial) {
  return !partial.is_partial(Reduction::Avg) && !partial.is_partial(Reduction::Max) &&
         !partial.is_partial(Reduction::Min);
}

}  // namespace

Plan make_plan(const Layout& from, const Layout& to) {
  Layout start = from;
  Layout goal = to;
  MeshDims pending;
  bool embeds = false;
  for (int dim = 0; dim < from.mesh_shape().size(); ++dim) {
    const Placement& before = from.placement(dim);
    const Placement& after = to.placement(dim);
    const bool is_alone = from.mesh_shape()[dim] == 1;
    if (stays_pending(before, after)) continue;
    if (before.is_partial()) {
      if (is_alone && !before.is_partial(Reduction::Norm)) {
        start = start.with(dim, Placement::replicate());
      } else {
        pending.push_back(dim);
      }
    }
    if (after.is_partial()) {
      // A shard padded with zeros is already a piece of a sum, so it need not be gathered.
      const bool keeps_shard = before.is_shard() && after.is_partial(Reduction::Sum);
      goal = goal.with(dim, keeps_shard ? before : Placement::replicate());
      embeds = embeds || (!is_alone && needs_identity(after));
    }
  }

  Plan plan;
  if (!pending.empty()) {
    plan = plan_reduction(start, pending, goal);
  } else if (std::optional<PlanStep> move = plan_move(start, goal)) {
    plan.steps.push_back(std::move(*move));
  }
  if (embeds) plan.steps.push_back(local_step(goal, to));
  return plan;
}

int64_t lower_bound_elements(const Layout& from, const Layout& to) { return most_lacking(Overlap(from, to), from, to); }

}  // namespace shardsim::internal
