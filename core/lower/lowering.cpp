#include "core/lower/lowering.hpp"

#include "core/lower/local_ops.hpp"
#include "core/lower/plan_lowering.hpp"

namespace shardsim::internal {
Value Lowering::make(Local local, std::optional<Spec> spec, bool requires_grad, std::string name) const {
  requires_grad = requires_grad && records() && is_floating(local->dtype);
  return std::make_shared<ValueData>(
      ValueData{std::move(local), std::move(spec), code_.ranks, requires_grad, std::move(name)});
}

void Lowering::record(Values outputs, std::function<void(ShardedSweep&)> sharded,
                      std::function<void(TrueSweep&)> truth) {
  if (!any_requires_grad(outputs)) return;
  if (depth_ > 0) truth = nullptr;
  history_.add({std::move(outputs), std::move(sharded), std::move(truth), code_.ranks});
}

Value Lowering::load(const Spec& spec, const Partition* varies, Kernel::Load load) {
  const OnRanks holders(code_, code_.world.overlap(code_.ranks, code_.world.ranks_of(spec.mesh())));
  Local local = code_.make(spec.dtype(), code_.world.shapes(spec.mesh(), spec.layout()),
                           spec.mesh().rank_count() / varies->count());
  const bool is_deferred = load.is_deferred;
  local->deferred_load = std::make_shared<const Kernel>(Kernel{std::move(load), varies});
  if (!is_deferred) code_.load_if_deferred(local);
  return make(std::move(local), spec, false);
}

Value Lowering::leaf(const Value& value, bool requires_grad) {
  auto fresh = std::make_shared<ValueData>(*value);
  fresh->requires_grad = requires_grad && is_floating(value->dtype());
  fresh->wholes.reset();
  return fresh;
}

Value Lowering::unite(const std::vector<std::pair<Ranks, Value>>& parts) {
  const Value& first = parts[0].second;
  std::vector<std::pair<Ranks, Local>> locals;
  bool requires_grad = false;
  for (const auto& [ranks, part] : parts) {
    if (part->dtype() != first->dtype() || part->placed != first->placed) {
      refuse("{} has another dtype, mesh, shape or placements on some of these ranks than on others", first->name);
    }
    locals.emplace_back(ranks, part->local);
    requires_grad = requires_grad || part->requires_grad;
  }
  Value joined = make(emit_united(code_, locals), first->placed, requires_grad, first->name);
  if (Observer* checks = observer(); checks != nullptr && joined->is_placed()) checks->declared(joined);
  for (const auto& [ranks, value] : parts) {
    const OnRanks some(code_, ranks);
    record(
        {joined}, [joined, part = value](ShardedSweep& sweep) { sweep.pass(joined, part); },
        [joined, part = value](TrueSweep& sweep) { sweep.add(part, sweep.total(joined)); });
  }
  return joined;
}

Values Lowering::backward(const Value& loss, const Values& leaves) {
  const Spec& spec = loss->spec();
  if (product(spec.shape()) != 1)
    refuse("backward needs a scalar, and {} has shape {}", loss->name, to_string(spec.shape()));
  if (!loss->requires_grad) refuse("{} depends on no tensor that has requires_grad", loss->name);
  const auto seed = [&](auto& sweep, const auto&... placed) {
    const OnRanks holders(sweep.code, code_.world.overlap(loss->ranks, sweep.ranks));
    sweep.add(loss, emit_full(sweep.code, spec.dtype(), code_.world.uniform(spec.shape()), 1), placed...);
  };

  ShardedSweep sharded(*this, code_, propagation_);
  seed(sharded, spec.with(Placements(spec.mesh().ndim())));
  history_.run_backwards(sharded);
  Values gradients;
  for (const Value& leaf : leaves) {
    const OnRanks holders(code_, code_.world.overlap(leaf->ranks, sharded.ranks));
    const Spec placed = gradient_spec(leaf->spec());
    Local total = sharded.total(leaf, placed);
    if (!total) total = emit_full(code_, placed.dtype(), leaf->local->shapes, 0);
    gradients.push_back(make(std::move(total), placed, false, leaf->name + ".grad"));
  }
  if (observer_ == nullptr) return gradients;

  auto truth = std::make_shared<TrueGradients>(code_.world);
  truth->code.ranks = code_.ranks;
  TrueSweep sweep(*truth, code_.ranks);
  seed(sweep);
  truth->loss_copies = spec.mesh().copies();
  history_.run_backwards(sweep);
  for (size_t i = 0; i < leaves.size(); ++i) {
    const Value& leaf = leaves[i];
    const Local total = sweep.total(leaf);
    truth->leaves.push_back(
        {gradients[i], total ? total : emit_full(truth->code, leaf->dtype(), sweep.shapes_of(leaf), 0)});
  }
  observer_->differentiated(std::move(truth));
  return gradients;
}

}  // namespace shardsim::internal
