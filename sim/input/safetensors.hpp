#pragma once

#include "core/tensor/tensor.hpp"
#include "sim/input/json/node.hpp"

namespace shardsim::internal {

/// Reads the tensor called `key` from the safetensors file that `file` names, relative to the scenario's own file.
/// Throws InputError unless it is there, whole, with this shape and dtype.
Tensor read_safetensor(const Node& file, const std::string& key, const Dims& shape, DType dtype);

}  // namespace shardsim::internal
