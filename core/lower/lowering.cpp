#include "core/lower/lowering.hpp"

#include "core/lower/local_ops.hpp"
#include "core/lower/plan_lowering.hpp"

namespace shardsim::internal {
Value Lowering::make(Local local, std::optional<Spec> spec, bool requires_grad, std::string name) const {
  requires_grad = requires_grad && records() && is_floating(local->dtype);
  return std::make_shared<ValueData>(
      ValueData{std::move(local), std::move(spec), code_.ranks, requires_grad, std::move(name)});
}

void Lowering::record(Values inputs, Values outputs, std::function<void(ShardedSweep&)> sharded,
                      std::function<void(TrueSweep&)> truth) {
  if (!any_requires_grad(outputs)) return;
  if (depth_ > 0) truth = nullptr;
  history_.add({.inputs = std::move(inputs),
                .outputs = std::move(outputs),
                .sharded = std::move(sharded),
                .truth = std::move(truth),
                .ranks = code_.ranks,
                .block = code_.transcript});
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

Value Lowering::draw_like(const Value& like, DType dtype, const Partition* varies, Kernel::Load load) {
  if (Observer* checks = observer(); checks != nullptr && varies->count() > 1) checks->drew_by_rank();
  Local local = code_.make(dtype, like->local->shapes);
  code_.emit(Compute{std::make_shared<const Kernel>(Kernel{std::move(load), varies})}, {}, {local});
  return make(std::move(local), {}, false);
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
        {value}, {joined}, [joined, part = value](ShardedSweep& sweep) { sweep.pass(joined, part); },
        [joined, part = value](TrueSweep& sweep) { sweep.add(part, sweep.total(joined)); });
  }
  return joined;
}

}  // namespace shardsim::internal
