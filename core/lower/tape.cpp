#include "core/lower/tape.hpp"

#include "core/lower/local_ops.hpp"
#include "core/lower/plan_lowering.hpp"

namespace shardsim::internal {
namespace {

/// Placements that both can be brought to by each rank alone, if their differences are all replicas.
std::optional<Placements> common_placements(Placements a, const Placements& b) {
  for (size_t dim = 0; dim < a.size(); ++dim) {
    if (a[dim].is_replicate()) a[dim] = b[dim];
    if (!b[dim].is_replicate() && !(a[dim] == b[dim])) return std::nullopt;
  }
  const auto mixes = [&](const Placement& x) {
    return std::ranges::all_of(a, [&](const Placement& y) { return partials_mix(x, y); });
  };
  return std::ranges::all_of(a, mixes) ? std::optional(a) : std::nullopt;
}

}  // namespace

Spec gradient_spec(const Spec& spec) {
  Placements placements = spec.placements();
  std::ranges::replace_if(placements, [](const Placement& one) { return one.is_partial(); }, Placement::replicate());
  return spec.with(placements);
}

void Sweep::add(const Value& value, const Local& gradient, const std::optional<Spec>& spec) {
  constexpr int64_t small_share = 64;
  if (!value->requires_grad) return;
  if (reached_.try_emplace(value.get()).second) newly_reached.push_back(value.get());
  const Ranks all = code.world.overlap(value->ranks, ranks);
  if (code.ranks->empty() || all->empty() || code.ranks->population[0] * small_share > all->population[0]) {
    add_scraps(value);
    return add_filled_out(value, {{code.ranks, gradient}}, spec);
  }
  const std::vector<int> givers = code.ranks->ranks();
  if (const auto earlier = scraps_.find(value.get()); earlier != scraps_.end()) {
    const auto has_given = [&](int rank) { return earlier->second.ranks.contains(rank); };
    if (earlier->second.spec != spec || std::ranges::any_of(givers, has_given)) add_scraps(value);
  }
  Scraps& scraps = scraps_[value.get()];
  scraps.parts.emplace_back(code.ranks, gradient);
  scraps.ranks.insert(givers.begin(), givers.end());
  scraps.spec = spec;
}

void Sweep::add_scraps(const Value& value) {
  if (auto scraps = scraps_.extract(value.get()))
    add_filled_out(value, std::move(scraps.mapped().parts), scraps.mapped().spec);
}

void Sweep::add_filled_out(const Value& value, std::vector<std::pair<Ranks, Local>> parts,
                           const std::optional<Spec>& spec) {
  const OnRanks all(code, code.world.overlap(value->ranks, ranks));
  std::vector<Ranks> givers(parts.size());
  std::ranges::transform(parts, givers.begin(), &std::pair<Ranks, Local>::first);
  if (const Ranks missing = code.world.minus(code.ranks, code.world.unite(givers)); !missing->empty()) {
    const OnRanks others(code, missing);
    parts.emplace_back(missing, emit_full(code, parts[0].second->dtype, gradient_shapes(value, spec), 0));
  }
  accumulate(value, reached_.at(value.get()), parts.size() == 1 ? parts[0].second : emit_united(code, parts), spec);
}

const Values& Sweep::gradients_of(const Value& value) {
  add_scraps(value);
  return reached_.at(value.get());
}

Local ShardedSweep::moved(const Value& gradient, const Spec& spec) {
  if (gradient->spec() == spec) return gradient->local;
  return emit_plan(code, spec.mesh(), propagation.plan(gradient->spec(), spec), gradient->local, gradient->name);
}

std::shared_ptr<const Shapes> ShardedSweep::gradient_shapes(const Value& value, const std::optional<Spec>& spec) const {
  return spec ? code.world.shapes(spec->mesh(), spec->layout()) : value->local->shapes;
}

void ShardedSweep::accumulate(const Value& value, Values& gradients, const Local& gradient,
                              const std::optional<Spec>& spec) {
  const Value arrived =
      std::make_shared<ValueData>(ValueData{gradient, spec, code.ranks, false, value->name + ".grad"});
  for (const Value& earlier : gradients) {
    if (!arrived->is_placed()) {
      earlier->local = emit_sum(code, earlier->local, arrived->local);
      return;
    }
    const std::optional<Placements> placements =
        common_placements(earlier->spec().placements(), arrived->spec().placements());
    if (!placements) continue;
    const Spec common = earlier->spec().with(*placements);
    const auto is_free = [&](const Value& one) { return propagation.plan(one->spec(), common).calls() == 0; };
    if (!is_free(earlier) || !is_free(arrived)) continue;
    const Local first = moved(earlier, common);
    earlier->local = emit_sum(code, first, moved(arrived, common));
    earlier->placed = common;
    return;
  }
  gradients.push_back(arrived);
}

void ShardedSweep::pass(const Value& to, const Value& from) {
  for (const Value& gradient : Values(gradients_of(to))) add(from, gradient->local, gradient->placed);
}

bool ShardedSweep::is_pending_on(const Value& value, int mesh_dim) {
  return has(value) && std::ranges::any_of(gradients_of(value), [&](const Value& gradient) {
           return gradient->spec().placements()[mesh_dim].is_linear_partial();
         });
}

Local ShardedSweep::total(const Value& value, const std::optional<Spec>& spec) {
  if (!has(value)) return nullptr;
  Local sum;
  for (const Value& gradient : gradients_of(value)) {
    const Local next = spec ? moved(gradient, *spec) : gradient->local;
    sum = sum ? emit_sum(code, sum, next) : next;
  }
  return sum;
}

std::shared_ptr<const Shapes> TrueSweep::shapes_of(const Value& value) const {
  return value->is_placed() ? code.world.uniform(value->spec().shape()) : value->local->shapes;
}

std::shared_ptr<const Shapes> TrueSweep::gradient_shapes(const Value& value,
                                                         const std::optional<Spec>& /*spec*/) const {
  return shapes_of(value);
}

void TrueSweep::accumulate(const Value& /*value*/, Values& gradients, const Local& gradient,
                           const std::optional<Spec>& /*spec*/) {
  gradients = {std::make_shared<ValueData>(
      ValueData{gradients.empty() ? gradient : emit_sum(code, gradients[0]->local, gradient)})};
}

Local TrueSweep::saved(const Value& value) {
  Local& copy = copies_[value.get()];
  if (!copy) {
    copy = code.make(value->dtype(), shapes_of(value));
    result_.saved.push_back({value, copy});
  }
  copy->ranks = code.world.unite(copy->ranks, code.ranks);
  return copy;
}

}  // namespace shardsim::internal
