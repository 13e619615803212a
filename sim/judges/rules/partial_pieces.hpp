#pragma once

#include "sim/judges/rules/values.hpp"

namespace shardsim::internal::rules {

/// An input before it is sharded: its whole value, or for a Partial a piece for each place on the pending dimensions.
using Pieces = std::vector<Numbers>;

/// Pieces that reduce to `input` as `placements` say. Empty if there are none: a norm is never negative.
Pieces split_input(const DrawnInput& input, DType dtype, const Dims& mesh, const Placements& placements,
                   Random& random);

}  // namespace shardsim::internal::rules
