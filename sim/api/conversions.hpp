#pragma once

#include <shardsim/shardsim.hpp>

#include "core/ops/op.hpp"

// Between the public types and the internal ones.
namespace shardsim::internal {

Tensor to_tensor(const Array& array);
Array to_array(const Tensor& tensor);
Args to_args(const shardsim::Args& args);
std::string to_json(const Arg& arg);
std::shared_ptr<const Op> to_op(shardsim::Kernel kernel);

}  // namespace shardsim::internal
