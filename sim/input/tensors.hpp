#pragma once

#include "sim/input/meshes.hpp"
#include "sim/runtime/engine.hpp"

namespace shardsim::internal {

/// Numbers, flat or nested, as a host tensor. `what` names the key for messages.
Tensor read_values(const Node& node, const Dims& shape, DType dtype, std::string_view what);

/// One list of numbers for each rank, with the shapes that `shape_on` gives.
Tensors read_shards(const Node& node, int ranks, const std::function<Dims(int rank)>& shape_on, DType dtype);

/// Lowers one entry of "tensors".
Value load_tensor(Engine& engine, const Meshes& meshes, const std::string& name, const Node& entry);

}  // namespace shardsim::internal
