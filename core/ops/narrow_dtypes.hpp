#pragma once

#include <string_view>

#include "core/ops/op.hpp"

// What PyTorch refuses of float8 and of the narrower integers, alike for every op.
namespace shardsim::internal {

/// Refuses a number that PyTorch will not convert to the integer `dtype`. An unsigned one takes negatives that wrap.
void check_fits(std::string_view op, std::string_view argument, Scalar number, DType dtype);

/// Makes a built-in op refuse float8 unless PyTorch's CPU has a kernel for it, and a fill that overflows. It also takes
/// away the rules that would round each piece of a sum to float8.
void guard_narrow_dtypes(Op& op);

}  // namespace shardsim::internal
