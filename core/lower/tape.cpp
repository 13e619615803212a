#include "core/lower/tape.hpp"

#include "core/lower/local_ops.hpp"
#include "core/lower/lowering.hpp"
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

Local Sweep::on_all_ranks(const Value& value, const Local& gradient,
                          const std::function<std::shared_ptr<const Shapes>()>& shapes) {
  const Ranks reached = code.ranks;
  const Ranks missing = code.world.minus(code.world.overlap(value->ranks, ranks), reached);
  if (missing->empty()) return gradient;
  const OnRanks others(code, missing);
  return emit_united(code, {{reached, gradient}, {missing, emit_full(code, gradient->dtype, shapes(), 0)}});
}

ShardedSweep::ShardedSweep(Lowering& lowering, Ranks ranks) : Sweep(lowering.code, ranks), lowering(lowering) {}

Local ShardedSweep::moved(const Value& gradient, const Spec& spec) {
  if (gradient->spec() == spec) return gradient->local;
  return emit_plan(code, spec.mesh(), lowering.propagation.plan(gradient->spec(), spec), gradient->local,
                   gradient->name);
}

void ShardedSweep::add(const Value& value, const Local& gradient, std::optional<Spec> spec) {
  if (!value->requires_grad) return;
  const Local everywhere = on_all_ranks(
      value, gradient, [&] { return spec ? code.world.shapes(spec->mesh(), spec->layout()) : value->local->shapes; });
  const OnRanks all(code, code.world.overlap(value->ranks, ranks));
  const Value arrived =
      std::make_shared<ValueData>(ValueData{everywhere, std::move(spec), code.ranks, false, value->name + ".grad"});

  Values& gradients = reached_[value.get()];
  for (const Value& earlier : gradients) {
    if (!arrived->is_placed()) {
      earlier->local = emit_sum(code, earlier->local, arrived->local);
      return;
    }
    const std::optional<Placements> placements =
        common_placements(earlier->spec().placements(), arrived->spec().placements());
    if (!placements) continue;
    const Spec common = earlier->spec().with(*placements);
    const auto is_free = [&](const Value& one) { return lowering.propagation.plan(one->spec(), common).calls() == 0; };
    if (!is_free(earlier) || !is_free(arrived)) continue;
    const Local first = moved(earlier, common);
    earlier->local = emit_sum(code, first, moved(arrived, common));
    earlier->placed = common;
    return;
  }
  gradients.push_back(arrived);
}

void ShardedSweep::pass(const Value& to, const Value& from) {
  for (const Value& gradient : Values(reached_.at(to.get()))) add(from, gradient->local, gradient->placed);
}

bool ShardedSweep::is_pending_on(const Value& value, int mesh_dim) const {
  return has(value) && std::ranges::any_of(reached_.at(value.get()), [&](const Value& gradient) {
           return gradient->spec().placements()[mesh_dim].is_linear_partial();
         });
}

Local ShardedSweep::total(const Value& value, const std::optional<Spec>& spec) {
  if (!has(value)) return nullptr;
  Local sum;
  for (const Value& gradient : reached_.at(value.get())) {
    const Local next = spec ? moved(gradient, *spec) : gradient->local;
    sum = sum ? emit_sum(code, sum, next) : next;
  }
  return sum;
}

std::shared_ptr<const Shapes> TrueSweep::shapes_of(const Value& value) const {
  return value->is_placed() ? code.world.uniform(value->spec().shape()) : value->local->shapes;
}

void TrueSweep::add(const Value& value, const Local& gradient) {
  if (!value->requires_grad) return;
  Local sum = on_all_ranks(value, gradient, [&] { return shapes_of(value); });
  const OnRanks all(code, code.world.overlap(value->ranks, ranks));
  if (has(value)) sum = emit_sum(code, total(value), sum);
  reached_[value.get()] = {std::make_shared<ValueData>(ValueData{sum})};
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
