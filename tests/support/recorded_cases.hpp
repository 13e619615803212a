#pragma once

#include "core/ops/op.hpp"
#include "sim/input/json/node.hpp"

// What tools/op_cases.py recorded of PyTorch.
namespace shardsim::internal {

struct RecordedCase {
  Args args() const;
  std::string label() const;

  Node node;
  std::shared_ptr<const Op> op;
  Tensors inputs;
};

const std::vector<RecordedCase>& recorded_cases();
Tensor read_values(const Node& values, const Dims& shape, DType dtype);
Tensor read_tensor(const Node& node);

/// Throws unless the tensors agree. Floats may differ by `tolerance` times their size, or times 1 if that is larger.
void require_close(std::string_view what, const Tensor& actual, const Tensor& expected, double tolerance);
/// Allows for the digits that the file keeps, and for PyTorch's rounding between the steps of an op.
double tolerance_of(const Tensors& inputs, const Tensor& result);
/// A line for each case that PyTorch accepts and `check` throws on.
std::string faults(const std::function<void(const RecordedCase&)>& check);

}  // namespace shardsim::internal
