#include "core/ops/tape.hpp"

#include "core/ops/registry.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {

Tape::Tape(Operands inputs, const std::vector<bool>& wanted) : input_count_(static_cast<int>(inputs.size())) {
  constexpr size_t usual_length = 16;
  slots_.reserve(inputs.size() + usual_length);
  for (size_t i = 0; i < inputs.size(); ++i) add(inputs[i], i < wanted.size() && wanted[i]);
}

Composer::Handles Tape::inputs() const {
  Handles values(input_count_);
  for (int id = 0; id < input_count_; ++id) values[id] = {id};
  return values;
}

Composer::Handle Tape::add(Tensor tensor, bool needs_grad) {
  needs_grad = needs_grad && is_floating(tensor.dtype());
  slots_.push_back({std::move(tensor), needs_grad});
  return {static_cast<int>(slots_.size()) - 1};
}

Tensors Tape::tensors(const Handles& values) const {
  Tensors result;
  result.reserve(values.size());
  for (const Handle value : values) result.push_back(tensor(value));
  return result;
}

Composer::Handles Tape::run(const Op& op, const Handles& inputs, Args args) {
  const bool traced = op.gradient && std::ranges::any_of(inputs, [&](Handle v) { return slots_[v.id].needs_grad; });
  Tensors results = inputs.size() == 1 ? op.forward({&tensor(inputs[0]), 1}, args) : op.forward(tensors(inputs), args);
  Handles outputs;
  outputs.reserve(results.size());
  for (Tensor& result : results) outputs.push_back(add(std::move(result), traced));
  if (traced) steps_.push_back({&op, inputs, outputs, std::move(args)});
  return outputs;
}

Composer::Handles Tape::call_all(std::string_view op, const Handles& inputs, const Args& args) {
  const Op& callee = builtin(op);
  return run(callee, inputs, callee.bind(args, static_cast<int>(inputs.size())));
}

Composer::Handle Tape::positions(Handle like, int dim) {
  return add(arange(tensor(like).shape()[dim], tensor(like).device()), false);
}

Tensors Tape::backward(const Handles& outputs, const GradientCall& call) const {
  Tensors grads(slots_.size());
  const auto accumulate = [&](const Handles& values, Operands parts) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (!parts[i].defined() || !slots_[values[i].id].needs_grad) continue;
      Tensor& total = grads[values[i].id];
      total = total.defined() ? total + parts[i] : parts[i];
    }
  };
  accumulate(outputs, call.output_grads);
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    Tensors flowing;
    for (const Handle output : step->outputs) flowing.push_back(std::exchange(grads[output.id], {}));
    if (std::ranges::none_of(flowing, &Tensor::defined)) continue;
    std::vector<bool> wanted;
    for (const Handle input : step->inputs) wanted.push_back(slots_[input.id].needs_grad);
    accumulate(step->inputs,
               step->op->gradient({tensors(step->inputs), tensors(step->outputs), flowing, step->args, wanted}));
  }
  grads.resize(input_count_);
  return grads;
}

}  // namespace shardsim::internal
