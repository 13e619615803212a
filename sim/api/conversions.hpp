#pragma once

#include <shardsim/shardsim.hpp>

#include "core/ops/op.hpp"
#include "sim/input/json/node.hpp"

// Between the public types and the internal ones.
namespace shardsim::internal {

Tensor to_tensor(const Array& array);
Array to_array(const Tensor& tensor);
Args to_args(const shardsim::Args& args);
/// For the readers that arguments share with scenario files.
Node::Members to_members(const shardsim::Args& args);
Node to_list(const std::vector<std::string>& words);
std::shared_ptr<const Op> to_op(shardsim::Kernel kernel);

}  // namespace shardsim::internal
