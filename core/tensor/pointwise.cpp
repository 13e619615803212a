#include "core/tensor/pointwise.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "core/tensor/launch.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

using functors::Types;

/// The parameters that a signature gives as `Tensor` or `Operand`.
constexpr functors::OperandSet promoting_operands(std::string_view signature) {
  functors::OperandSet result = 0;
  functors::OperandSet bit = 1;
  for (size_t at = signature.find('('); at != std::string_view::npos; at = signature.find(", ", at + 1), bit <<= 1U) {
    const std::string_view rest = signature.substr(at + (bit == 1 ? 1 : 2));
    if (rest.starts_with("Tensor") || rest.starts_with("Operand")) result |= bit;
  }
  return result;
}

template <class F>
constexpr FunctorInfo info_of() {
  FunctorInfo info{F::spec, functors::arity<F>, promoting_operands(F::spec.signature), functors::has_gradient<F>,
                   std::string_view(F::spec.signature).find('(')};
  if constexpr (requires { &F::traits; }) info.traits = &F::traits;
  if constexpr (requires { &F::objection; }) info.objection = &F::objection;
  return info;
}

template <class... F>
constexpr auto make_table(functors::List<F...> /*list*/) {
  return std::array{info_of<F>()...};
}

constexpr auto table = make_table(Functors{});

int category(DType dtype) { return static_cast<int>(facts_of(dtype).category); }

/// torch.result_type: a 0-dim tensor, and after it a number, counts only if it is of a higher category.
DType promoted_type(Inputs inputs, functors::OperandSet promoting) {
  std::array<DType, 3> tiers{DType::Bool, DType::Bool, DType::Bool};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = inputs[i];
    if (((promoting >> i) & 1U) == 0 || !input.promotes) continue;
    if (input.tensor == nullptr) {
      tiers[2] = promote(tiers[2], is_floating(input.dtype()) ? DType::Float32 : input.dtype());
    } else {
      DType& tier = tiers[input.tensor->ndim() == 0 ? 1 : 0];
      tier = promote(tier, input.dtype());
    }
  }
  DType result = tiers[0];
  for (const DType tier : tiers) result = category(tier) > category(result) ? tier : result;
  return result;
}

Tensor empty_result(Inputs inputs, DType dtype) {
  Destination destination;
  Dims shape;
  for (const Input& input : inputs) {
    if (input.tensor == nullptr) continue;
    if (destination.batch() == 0) {
      shape = input.tensor->shape();
    } else if (shape != input.tensor->shape()) {
      shape = broadcast_shapes(shape, input.tensor->shape());
    }
    destination.add(*input.tensor);
  }
  return destination.empty(shape, dtype);
}

void launch(int functor, int derivative, DType compute, const Tensor& output, Inputs inputs) {
  if (!needs_kernel(output)) return;
  MapCall call;
  call.functor = functor;
  call.derivative = derivative;
  call.compute = compute;
  call.input_count = static_cast<int>(inputs.size());
  std::array<const Tensor*, most_map_inputs + 1> tensors{&output};
  std::array<View*, most_map_inputs + 1> views{&call.output};
  size_t count = 1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    View& view = call.inputs[i];
    if (inputs[i].tensor != nullptr) {
      tensors[count] = inputs[i].tensor;
      views[count++] = &view;
    } else {
      view.data = nullptr;
      view.real = inputs[i].number.real();
      view.integer = view.real >= 0x1p63 && is_floating(inputs[i].dtype()) ? INT64_MAX : inputs[i].number.integer();
    }
  }
  describe_walk(output.shape(), output.batch(), {tensors.data(), count}, call.extent, {views.data(), count});
  output.device()->map(call);
}

[[noreturn]] void refuse_call(const FunctorInfo& functor, Inputs inputs, std::string_view cause) {
  std::string operands;
  for (const Input& input : inputs) {
    if (input.tensor != nullptr) operands += (operands.empty() ? "" : ", ") + describe(*input.tensor);
  }
  refuse("{} of {}: {}", functor.name(), operands, cause);
}

/// The dtype that the operands are taken in.
DType checked_type(const FunctorInfo& functor, Inputs inputs) {
  const functors::Call call = describe_call(functor, inputs);
  const Types types = functor.spec.types;
  if (types == Types::Numeric && call.promoted == DType::Bool) refuse_call(functor, inputs, "it does not take bool");
  if (types == Types::Floating && !is_floating(call.promoted)) refuse_call(functor, inputs, "it takes only floats");
  if (types == Types::Integral && is_floating(call.promoted)) refuse_call(functor, inputs, "it does not take floats");
  if (const char* cause = functor.objection != nullptr ? functor.objection(call) : nullptr) {
    refuse_call(functor, inputs, cause);
  }
  return types == Types::ToFloating && !is_floating(call.promoted) ? DType::Float32 : call.promoted;
}

bool holds_zero(const Input& input) {
  if (input.tensor == nullptr) return input.number.integer() == 0;
  return any_true(apply<functors::LogicalNot>(*input.tensor));
}

/// A comparison sees its operands rounded to their common dtype, so a bfloat16 0.37 equals the number 0.37.
void compare_rounded(int functor, DType dtype, const Tensor& output, Inputs inputs) {
  std::array<Tensor, 2> rounded;
  std::array<Input, 2> operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = inputs[i];
    rounded[i] = input.tensor != nullptr ? cast(*input.tensor, dtype) : full({}, input.number, dtype, output.device());
    operands[i] = rounded[i];
  }
  launch(functor, -1, compute_type(dtype), output, {operands.data(), inputs.size()});
}

}  // namespace

std::span<const FunctorInfo> functor_table() { return table; }

functors::Call describe_call(const FunctorInfo& functor, Inputs inputs) {
  functors::Call call{promoted_type(inputs, functor.promoting)};
  for (size_t i = 0; i < inputs.size(); ++i) {
    call.dtypes[i] = inputs[i].dtype();
    call.numbers[i] = inputs[i].tensor != nullptr ? std::numeric_limits<double>::quiet_NaN() : inputs[i].number.real();
  }
  return call;
}

Tensor apply_functor(int functor, Inputs inputs) {
  const FunctorInfo& info = table[functor];
  DType dtype = checked_type(info, inputs);
  // PyTorch squares by `pow` with the integer 2.
  if (functor == functor_id<functors::Square> && dtype == DType::Bool) dtype = DType::Int64;
  // A 0-dim operand may be wider than the result, and then wraps before it is used.
  for (size_t i = 0; i < inputs.size() && facts_of(dtype).category == Category::Integer; ++i) {
    if (inputs[i].tensor == nullptr || is_floating(inputs[i].dtype()) || promote(inputs[i].dtype(), dtype) == dtype)
      continue;
    const Tensor narrowed = cast(*inputs[i].tensor, dtype);
    std::array<Input, functors::most_operands> all;
    std::ranges::copy(inputs, all.begin());
    all[i] = narrowed;
    return apply_functor(functor, {all.data(), inputs.size()});
  }
  if (functor == functor_id<functors::BitwiseNot> && dtype == DType::Bool) functor = functor_id<functors::LogicalNot>;
  const bool is_predicate = info.spec.types == Types::Predicate;
  Tensor output = empty_result(inputs, is_predicate ? DType::Bool : dtype);
  if (info.spec.divides && !is_floating(dtype) && output.numel() > 0 && holds_zero(inputs[1])) {
    refuse_call(info, inputs, "integer division by zero");
  }
  if (is_predicate && is_half(dtype)) {
    compare_rounded(functor, dtype, output, inputs);
  } else {
    launch(functor, -1, compute_type(dtype), output, inputs);
  }
  return output;
}

Tensor apply_gradient(int functor, int input, const Tensor& output_grad, Inputs inputs) {
  std::array<Input, most_map_inputs> all{output_grad};
  std::ranges::copy(inputs, all.begin() + 1);
  const Inputs used(all.data(), inputs.size() + 1);
  const Tensor& operand = *inputs[input].tensor;
  const DType compute = compute_type(output_grad.dtype());
  const Tensor spread = empty_result(used, operand.shape() == output_grad.shape() ? operand.dtype() : compute);
  launch(functor, input, compute, spread, used);
  return cast(sum_to(spread, operand.shape()), operand.dtype());
}

void assign(const Tensor& target, const Input& source) {
  if (source.tensor != nullptr) source.tensor->note_read();
  launch(functor_id<functors::Copy>, -1, compute_type(source.dtype()), target, {&source, 1});
}

}  // namespace shardsim::internal
