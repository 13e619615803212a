#include "core/ops/host_op.hpp"

#include <algorithm>

#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

Tensors run_by_rows(Operands operands, const std::function<Tensors(Operands)>& run) {
  const bool is_abstract = std::ranges::any_of(operands, &Tensor::is_abstract);
  const int64_t rows = std::ranges::max(operands, {}, &Tensor::batch).batch();
  Tensors results;
  for (int64_t row = 0; row < (is_abstract ? 1 : rows); ++row) {
    Tensors own;
    for (const Tensor& operand : operands) {
      own.push_back(is_abstract ? full(operand.shape(), 0, operand.dtype(), serial_host())
                                : to_device(operand.rows(operand.batch() > 1 ? row : 0), serial_host()));
    }
    const Tensors found = run(own);
    if (found.empty()) refuse("the kernel gives no result");
    for (size_t i = 0; i < found.size() && row == 0; ++i) {
      results.push_back(Tensor::empty(found[i].shape(), found[i].dtype(), is_abstract ? nullptr : serial_host(), rows));
    }
    if (!std::ranges::equal(found, results, {}, &Tensor::shape, &Tensor::shape)) {
      refuse("the shapes of the kernel's results depend on its operands' values");
    }
    for (size_t i = 0; i < found.size() && !is_abstract; ++i) copy_into(results[i].rows(row), found[i]);
  }
  for (Tensor& result : results) result = is_abstract ? result : to_device(result, operands[0].device());
  return results;
}

Tensors gradient_by_rows(const HostFunction& kernel, const GradientCall& call) {
  Tensors operands(call.inputs.begin(), call.inputs.end());
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const Tensor& output = call.outputs[i];
    operands.push_back(call.output_grads[i].defined() ? call.output_grads[i]
                                                      : full(output.shape(), 0, output.dtype(), output.device()));
  }
  const size_t count = call.inputs.size();
  Tensors gradients =
      run_by_rows(operands, [&](Operands row) { return kernel.gradient(row.first(count), row.subspan(count)); });
  if (!std::ranges::equal(gradients, call.inputs, {}, &Tensor::shape, &Tensor::shape)) {
    refuse("the gradient of {} must give one array for each input, of its shape", kernel.name);
  }
  for (size_t i = 0; i < count; ++i) gradients[i] = cast(gradients[i], call.inputs[i].dtype());
  return gradients;
}

/// Those that name only dimensions which this call has, counted from 0.
std::vector<AxisRule> rules_for(const HostFunction& kernel, const RuleCall& call) {
  std::vector<AxisRule> rules;
  for (const Rule& rule : kernel.rules) {
    bool fits = rule.outputs.size() == call.outputs.size();
    const auto one_side = [&](const std::vector<Placements>& side, Operands tensors) {
      Placements placements;
      for (size_t i = 0; i < side.size() && fits; ++i) {
        Placement& placement = placements.emplace_back(side[i][0]);
        if (placement.dim < 0) placement.dim += tensors[i].ndim();
        fits = !placement.is_shard() || (placement.dim >= 0 && placement.dim < tensors[i].ndim());
      }
      return placements;
    };
    AxisRule axis{one_side(rule.inputs, call.inputs), one_side(rule.outputs, call.outputs)};
    if (fits) rules.push_back(std::move(axis));
  }
  return rules;
}

}  // namespace

std::shared_ptr<const Op> host_op(HostFunction given) {
  const auto kernel = std::make_shared<const HostFunction>(std::move(given));
  if (kernel->operands < 1) refuse("the kernel {} needs at least one operand", kernel->name);
  for (const Rule& rule : kernel->rules) {
    if (static_cast<int>(rule.inputs.size()) != kernel->operands || rule.inputs[0].size() != 1) {
      refuse("{} is no rule for {} operand(s) on one mesh dimension", to_string(rule), kernel->operands);
    }
  }
  auto op = std::make_shared<Op>(Op{kernel->name, {"input"}});
  op->least_operands = op->most_operands = kernel->operands;
  op->forward = [kernel](Operands inputs, const Args&) { return run_by_rows(inputs, kernel->forward); };
  if (kernel->gradient) op->gradient = [kernel](const GradientCall& call) { return gradient_by_rows(*kernel, call); };
  op->rules = [kernel](const RuleCall& call) { return rules_for(*kernel, call); };
  return op;
}

}  // namespace shardsim::internal
