// Lowering's calls of ops.

#include "core/lower/local_ops.hpp"
#include "core/lower/lowering.hpp"
#include "core/ops/composition.hpp"
#include "core/ops/registry.hpp"
#include "core/tensor/host_device.hpp"

namespace shardsim::internal {

/// Runs the inside of one op. Its calls are differentiated in the sharded sweep alone, and are not checked: the true
/// gradient and the one-device result come from the op as a whole.
class PlacedComposer final : public Composer {
 public:
  PlacedComposer(Lowering& lowering, const Values& values, bool records)
      : lowering_(lowering), values_(values), outer_(lowering.recording_) {
    if (!records) lowering_.recording_ = Recording::Nothing;
    ++lowering_.depth_;
  }
  PlacedComposer(const PlacedComposer&) = delete;
  PlacedComposer& operator=(const PlacedComposer&) = delete;
  ~PlacedComposer() override {
    --lowering_.depth_;
    lowering_.recording_ = outer_;
  }

  const Value& at(Handle value) const { return values_[value.id]; }

  Handles call_all(std::string_view name, const Handles& inputs, const Args& args) override {
    const Op& op = builtin(name);
    Values operands;
    for (const Handle input : inputs) operands.push_back(at(input));
    Handles outputs;
    for (const auto& output : lowering_.call(op, operands, op.bind(args, static_cast<int>(inputs.size())))) {
      outputs.push_back(keep(output));
    }
    return outputs;
  }
  Dims shape(Handle value) const override { return at(value)->spec().shape(); }
  DType dtype(Handle value) const override { return at(value)->dtype(); }
  bool is_sharded(Handle value, int dim) const override {
    const Spec& spec = at(value)->spec();
    return !spec.shape().empty() &&
           spec.mesh().group_size(spec.layout().splitting(wrap_dim(dim, spec.shape().size()))) > 1;
  }
  Handle reduced(Handle value) override { return keep(lowering_.reduced(at(value))); }

  Handle positions(Handle like, int dim) override {
    const Spec& model = at(like)->spec();
    dim = wrap_dim(dim, model.shape().size());
    Placements placements = model.placements();
    for (Placement& placement : placements) placement = placement.along(dim);
    const Spec spec(model.mesh(), {model.shape()[dim]}, DType::Int64, placements);
    const auto indices = [spec](std::span<const int> ranks) {
      Tensor block =
          Tensor::empty(spec.local_shape(ranks[0]), DType::Int64, serial_host(), static_cast<int64_t>(ranks.size()));
      auto* next = block.data<int64_t>();
      for (const int rank : ranks) {
        for (const Interval& held : spec.layout().held(0, spec.mesh().coordinates(rank))) {
          for (int64_t index = held.begin; index < held.end; ++index) *next++ = index;
        }
      }
      return block;
    };
    const Partition* varies = lowering_.code_.world.by_coordinates(spec.mesh(), splitting_dims(spec.layout()));
    return keep(lowering_.load(spec, varies, {indices}));
  }

 private:
  Handle keep(const Value& value) {
    if (value->name.empty()) value->name = values_[0]->name;
    values_.push_back(value);
    return {static_cast<int>(values_.size()) - 1};
  }

  Lowering& lowering_;
  Values values_;
  Recording outer_;
};

Values Lowering::call(const Op& op, const Values& inputs, const Args& args, const Rule* forced) {
  const auto placed = std::ranges::find_if(inputs, &ValueData::is_placed);
  const auto per_rank = std::ranges::find_if_not(inputs, &ValueData::is_placed);
  if (placed != inputs.end() && per_rank != inputs.end()) {
    refuse("{} is given the placed tensor {} and the per-rank tensor {}; use to_local or from_local on one", op.name,
           (*placed)->name, (*per_rank)->name);
  }
  if (placed == inputs.end()) {
    if (forced != nullptr) refuse("a rule cannot be forced on per-rank tensors");
    return call_per_rank(op, inputs, args);
  }
  if (op.composition && forced == nullptr) return call_composition(op, inputs);
  const Mesh& mesh = inputs[0]->spec().mesh();
  if (std::ranges::all_of(inputs, [&](const Value& input) { return input->spec().mesh() == mesh; })) {
    return call_placed(op, inputs, args, forced);
  }
  return call_placed(op, on_one_mesh(op, inputs), args, forced);
}

Values Lowering::call_per_rank(const Op& op, const Values& inputs, const Args& args) {
  auto kernel = std::make_shared<const Kernel>(Kernel{Kernel::Forward{&op, args}, code_.world.everyone(), true});
  Values outputs;
  for (Local& output : emit_kernel(code_, std::move(kernel), locals_of(inputs))) {
    outputs.push_back(make(std::move(output), {}, op.gradient && any_requires_grad(inputs)));
  }
  if (any_requires_grad(outputs)) {
    const Recorded call{&op, args, inputs, outputs};
    record(
        inputs, outputs, [call](ShardedSweep& sweep) { per_rank_op_gradient(sweep, call); },
        [call](TrueSweep& sweep) { true_op_gradient(sweep, call); });
  }
  return outputs;
}

Values Lowering::call_composition(const Op& op, const Values& inputs) {
  Values outputs = op.composition->interpret(inputs, [&](const Composition::Call& inner, const Values& operands) {
    Values results = call(*inner.op, operands, inner.args);
    for (size_t i = 0; i < std::min(results.size(), inner.outputs.size()); ++i) {
      results[i]->name = op.name + "." + inner.outputs[i];
    }
    return results;
  });
  // Fresh values, since the caller will name them, and a body may hand back an operand or one result twice.
  for (Value& output : outputs) output = move(output, output->spec());
  return outputs;
}

Values Lowering::on_one_mesh(const Op& op, Values inputs) {
  // A constant scalar, such as a clipping coefficient, serves tensors on any mesh.
  const auto can_move = [](const Value& input) { return input->spec().shape().empty() && !input->requires_grad; };
  const auto fixed = std::ranges::find_if_not(inputs, can_move);
  const Value anchor = fixed != inputs.end() ? *fixed : inputs[0];
  const Mesh& mesh = anchor->spec().mesh();
  for (Value& input : inputs) {
    if (input->spec().mesh() == mesh) continue;
    if (!can_move(input))
      refuse("{} is given {} and {}, which are on different meshes", op.name, anchor->name, input->name);
    input = from_local(to_local(reduced(input), {}), mesh, Placements(mesh.ndim()), {}, {});
  }
  return inputs;
}

Values Lowering::call_placed(const Op& op, const Values& inputs, const Args& args, const Rule* forced) {
  PlacedCall placed{&op, args, {}, records() && op.gradient && any_requires_grad(inputs)};
  placed.inputs.reserve(inputs.size());
  for (const Value& input : inputs) placed.inputs.push_back(input->spec());
  const std::shared_ptr<const RuleChoice> choice =
      forced != nullptr ? propagation_.force(placed, *forced) : propagation_.decide(placed);
  if (!choice->is_free && op.decompose) {
    if (std::optional<Values> outputs = call_decomposed(op, inputs, args)) return std::move(*outputs);
  }

  Recorded call{&op, std::move(placed.args), inputs};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]->spec() == choice->inputs[i]) continue;
    size_t twin = 0;
    while (twin < i && (inputs[twin] != inputs[i] || !(choice->inputs[twin] == choice->inputs[i]))) ++twin;
    call.inputs[i] = twin < i ? call.inputs[twin] : move(inputs[i], choice->inputs[i]);
  }
  for (size_t i = 0; i < choice->outputs.size(); ++i) {
    const Spec& spec = choice->outputs[i];
    call.outputs.push_back(
        make(code_.make(spec.dtype(), choice->output_shapes[i], choice->sharing[i]), spec, placed.needs_gradient));
  }
  code_.emit(Compute{choice->kernel}, locals_of(call.inputs), locals_of(call.outputs));
  if (Observer* checks = observer()) checks->computed(call, forced != nullptr);
  if (placed.needs_gradient) {
    record(
        call.inputs, call.outputs, [call, choice](ShardedSweep& sweep) { placed_op_gradient(sweep, call, *choice); },
        [call](TrueSweep& sweep) { true_op_gradient(sweep, call); });
  }
  return std::move(call.outputs);
}

std::optional<Values> Lowering::call_decomposed(const Op& op, const Values& inputs, const Args& args) {
  Values results;
  {
    PlacedComposer composer(*this, inputs, records() && op.gradient);
    Composer::Handles operands;
    for (int id = 0; id < static_cast<int>(inputs.size()); ++id) operands.push_back({id});
    const std::optional<Composer::Handles> made = op.decompose(composer, operands, args);
    if (!made) return std::nullopt;
    for (const Composer::Handle value : *made) results.push_back(composer.at(value));
  }
  Recorded call{&op, args, inputs};
  for (const Value& result : results) {
    const Value output = make(result->local, result->placed, op.gradient && any_requires_grad(inputs));
    record({result}, {output}, [output, result](ShardedSweep& sweep) { sweep.pass(output, result); }, nullptr);
    call.outputs.push_back(output);
  }
  record(inputs, call.outputs, nullptr, [call](TrueSweep& sweep) { true_op_gradient(sweep, call); });
  if (Observer* checks = observer()) checks->computed(call, false);
  return call.outputs;
}

Value Lowering::composed_gradient(const Recorded& call, const Local& output_grad, const Spec& spec) {
  if (!call.op->placed_gradient || call.inputs.size() != 1 || call.outputs.size() != 1 ||
      !call.inputs[0]->spec().layout().pending().empty()) {
    refuse("the rule forced on {} has a Partial other than a sum or an average, which no gradient can pass",
           call.op->name);
  }
  PlacedComposer composer(*this, {call.inputs[0], call.outputs[0], make(output_grad, spec, false)}, false);
  return composer.at(call.op->placed_gradient(composer, {0}, {1}, {2}, call.args));
}

}  // namespace shardsim::internal
