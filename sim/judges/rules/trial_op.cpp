#include "sim/judges/rules/trial_op.hpp"

#include <algorithm>
#include <cmath>

#include "core/ops/composition.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal::rules {
namespace {

constexpr int64_t longest_length = limits::rule_elements / 4;

template <class T>
void add_once(std::vector<T>& list, T value) {
  if (std::ranges::find(list, value) == list.end()) list.push_back(value);
}

template <class Caller>
Tensors run_call(const Op& op, Operands inputs, const Args& args, const Caller& caller) {
  if (!op.composition) return caller(op, inputs, args);
  const auto apply = [&](const Composition::Call& call, Tensors operands) {
    for (Tensor& operand : operands) {
      // A function of integers, such as their quotient, gives float32.
      if (is_floating(operand.dtype())) operand = cast(operand, DType::Float64);
    }
    return run_call(*call.op, operands, widened(*call.op, call.args), caller);
  };
  return op.composition->interpret(Tensors(inputs.begin(), inputs.end()), apply);
}

/// An infinite order chooses a kind of norm, and is no value.
bool is_infinite_value(const Args::Entry& argument) {
  const auto* const scalar = std::get_if<Scalar>(&argument.second);
  return scalar != nullptr && std::isinf(scalar->real()) && argument.first != "ord";
}

}  // namespace

TrialOp::TrialOp(const RuleProblem& problem)
    : op_(problem.op),
      args_(widened(*op_, problem.args)),
      takes_batches_(problem.accepts_abstract && op_->local_shape_param.empty()) {
  collect_constants(*op_, args_, "");
}

void TrialOp::collect_constants(const Op& op, const Args& args, const std::string& within) {
  if (op.composition) {
    int step = 0;
    for (const Composition::Call& call : op.composition->calls) {
      collect_constants(*call.op, call.args,
                        fmt::format("step {} of {}{}{}", ++step, op.name, within.empty() ? "" : ", in ", within));
    }
  } else {
    places_.push_back(within.empty() ? op.name : fmt::format("{} ({})", op.name, within));
  }
  const auto add_length = [&](int64_t length) {
    if (length != 0 && length >= -longest_length && length <= longest_length) add_once(lengths_, std::abs(length));
  };
  for (const Args::Entry& argument : args.entries()) {
    const auto& [name, value] = argument;
    if (const auto* integers = std::get_if<Integers>(&value)) std::ranges::for_each(*integers, add_length);
    const auto* scalar = std::get_if<Scalar>(&value);
    if (is_infinite_value(argument)) add_once(infinities_, scalar->real());
    if (scalar == nullptr || scalar->dtype() == DType::Bool || !std::isfinite(scalar->real())) continue;
    const auto param = std::ranges::find(op.params, name, &Param::name);
    const bool is_number = param == op.params.end() || param->type == Param::Type::Number;
    const bool is_label = name == "ignore_index";
    if (is_label) add_once(ignored_labels_, scalar->real());
    if (is_label && scalar->real() < 0) continue;
    if (is_number || is_label) add_once(scalars_, scalar->real());
    if (!is_number || is_label) add_length(scalar->integer());
  }
}

Tensors TrialOp::run(Operands inputs, const Args& args, const Tap& tap) const {
  const auto forward = [&](const Op& op, Operands operands, const Args& own) {
    Tensors outputs = op.forward(operands, own);
    if (tap) std::ranges::transform(outputs, outputs.begin(), tap);
    return outputs;
  };
  if (device_ != nullptr && !tap && !inputs[0].is_abstract()) {
    Tensors tensors(inputs.begin(), inputs.end());
    for (Tensor& input : tensors) input = to_device(input, device_);
    tensors = run_call(*op_, tensors, args, forward);
    for (Tensor& output : tensors) output = to_device(output, serial_host());
    return tensors;
  }
  if (!tap) return run_call(*op_, inputs, args, forward);
  Tensors observed(inputs.size());
  std::ranges::transform(inputs, observed.begin(), tap);
  return run_call(*op_, observed, args, forward);
}

Tensors TrialOp::run_through(Operands inputs, const Caller& caller) const {
  return run_call(*op_, inputs, args_, caller);
}

Tensors TrialOp::run_with_finite_arguments(Operands inputs) const {
  return run_through(inputs, [](const Op& op, Operands operands, const Args& args) {
    Args finite = args;
    for (const Args::Entry& argument : args.entries()) {
      if (!is_infinite_value(argument)) continue;
      finite.set(argument.first, Scalar(std::copysign(0x1p60, args.real(argument.first))));
    }
    return op.forward(operands, finite);
  });
}

}  // namespace shardsim::internal::rules
