#include "core/lower/lowering.hpp"

#include "core/lower/local_ops.hpp"
#include "core/lower/plan_lowering.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

template <class SweepType>
void run_backwards(const std::vector<TapeNode>& tape, SweepType& sweep,
                   std::function<void(SweepType&)> TapeNode::* function) {
  for (auto node = tape.rbegin(); node != tape.rend(); ++node) {
    const OnRanks ranks(sweep.code, sweep.code.world.overlap(node->ranks, sweep.ranks));
    const bool is_reached = node->outputs.empty() ||
                            std::ranges::any_of(node->outputs, [&](const Value& value) { return sweep.has(value); });
    if (is_reached && !sweep.code.ranks->empty() && (*node).*function) ((*node).*function)(sweep);
  }
}

}  // namespace

Value Lowering::make(Local local, std::optional<Spec> spec, bool requires_grad, std::string name) const {
  requires_grad = requires_grad && records && is_floating(local->dtype);
  return std::make_shared<ValueData>(
      ValueData{std::move(local), std::move(spec), code.ranks, requires_grad, std::move(name)});
}

void Lowering::record(Values outputs, std::function<void(ShardedSweep&)> sharded,
                      std::function<void(TrueSweep&)> truth) {
  if (!outputs.empty() && !any_requires_grad(outputs)) return;
  if (depth_ > 0) truth = nullptr;
  tape_.push_back({std::move(outputs), std::move(sharded), std::move(truth), code.ranks});
}

Value Lowering::load(const Spec& spec, const Partition* varies, ShardSource source) {
  Local local =
      code.make(spec.dtype(), code.world.shapes(spec.mesh(), spec.layout()), code.world.size() / varies->count());
  auto run = [source = std::move(source)](Operands, std::span<const int> ranks, Device* device) {
    const Tensor shards = source(ranks);
    return Tensors{shards.device() == device && shards.is_contiguous() ? shards : to_device(shards, device)};
  };
  code.emit(Compute{std::make_shared<const Kernel>(Kernel{std::move(run), varies})}, {}, {local});
  return make(std::move(local), spec, false);
}

Value Lowering::leaf(const Value& value, bool requires_grad) const {
  auto fresh = std::make_shared<ValueData>(*value);
  fresh->requires_grad = requires_grad && is_floating(value->dtype());
  fresh->note.reset();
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
  Value joined = make(emit_united(code, locals), first->placed, requires_grad, first->name);
  if (Observer* checks = observer(); checks != nullptr && joined->is_placed()) checks->declared(joined);
  for (const auto& [ranks, value] : parts) {
    const OnRanks some(code, ranks);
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
    const OnRanks holders(sweep.code, code.world.overlap(loss->ranks, sweep.ranks));
    sweep.add(loss, emit_full(sweep.code, spec.dtype(), code.world.uniform(spec.shape()), 1), placed...);
  };

  ShardedSweep sharded(*this, code.ranks);
  seed(sharded, spec.with(Placements(spec.mesh().ndim())));
  run_backwards(tape_, sharded, &TapeNode::sharded);
  Values gradients;
  for (const Value& leaf : leaves) {
    const OnRanks holders(code, code.world.overlap(leaf->ranks, sharded.ranks));
    const Spec placed = gradient_spec(leaf->spec());
    Local total = sharded.total(leaf, placed);
    if (!total) total = emit_full(code, placed.dtype(), leaf->local->shapes, 0);
    gradients.push_back(make(std::move(total), placed, false, leaf->name + ".grad"));
  }
  if (observer_ == nullptr) return gradients;

  auto truth = std::make_shared<TrueGradients>(code.world);
  truth->code.ranks = code.ranks;
  TrueSweep sweep(*truth, code.ranks);
  seed(sweep);
  truth->loss_copies = code.world.size() / spec.mesh().size();
  run_backwards(tape_, sweep, &TapeNode::truth);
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
