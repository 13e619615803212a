#include "sim/api/conversions.hpp"

#include "core/ops/host_op.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

std::vector<Array> to_arrays(Operands tensors) {
  std::vector<Array> arrays;
  for (const Tensor& tensor : tensors) arrays.push_back(to_array(tensor));
  return arrays;
}

template <class Call>
Tensors results_of(const std::string& name, const Call& call) {
  try {
    Tensors tensors;
    for (const Array& array : call()) tensors.push_back(to_tensor(array));
    return tensors;
  } catch (const std::exception& error) {
    refuse("{}: {}", name, error.what());
  }
}

ArgValue to_arg_value(const Arg& arg) {
  const auto convert = []<class T>(const T& value) -> ArgValue {
    if constexpr (std::is_arithmetic_v<T>) {
      return Scalar(value);
    } else {
      return value;
    }
  };
  return std::visit(convert, arg.value());
}

}  // namespace

Tensor to_tensor(const Array& array) {
  const Dims shape = Dims::from(array.shape);
  check_shape(shape);
  if (static_cast<int64_t>(array.values.size()) != product(shape)) {
    refuse("{} value(s) do not fill shape {}", array.values.size(), to_string(shape));
  }
  return Tensor::of(shape, parse_dtype(array.dtype), std::vector<Scalar>(array.values.begin(), array.values.end()));
}

Array to_array(const Tensor& tensor) {
  const Tensor values = contiguous(cast(tensor, DType::Float64));
  return {{tensor.shape().begin(), tensor.shape().end()},
          {values.data<double>(), values.data<double>() + values.numel()},
          std::string(name_of(tensor.dtype()))};
}

Args to_args(const shardsim::Args& args) {
  Args converted;
  for (const auto& [name, arg] : args) converted.set(name, to_arg_value(arg));
  return converted;
}

Node::Members to_members(const shardsim::Args& args) {
  Node::Members members;
  for (const auto& [name, arg] : args) members.emplace_back(name, Node::of(to_arg_value(arg)));
  return members;
}

Node to_list(const std::vector<std::string>& words) {
  std::vector<Node> items;
  items.reserve(words.size());
  for (const std::string& word : words) items.push_back(Node::of(word));
  return Node::list(items);
}

std::shared_ptr<const Op> to_op(shardsim::Kernel kernel) {
  if (!kernel.forward) refuse("the kernel {} has no forward function", kernel.name);
  HostFunction host{kernel.name, kernel.operands};
  host.forward = [name = kernel.name, forward = std::move(kernel.forward)](Operands inputs) {
    return results_of(name, [&] { return forward(to_arrays(inputs)); });
  };
  if (kernel.gradient) {
    host.gradient = [name = kernel.name, gradient = std::move(kernel.gradient)](Operands inputs,
                                                                                Operands output_grads) {
      return results_of(name, [&] { return gradient(to_arrays(inputs), to_arrays(output_grads)); });
    };
  }
  for (const std::string& rule : kernel.rules) host.rules.push_back(parse_rule(rule));
  return host_op(std::move(host));
}

}  // namespace shardsim::internal
