#pragma once

#include <vector>

#include "sim/input/json/node.hpp"

namespace shardsim::internal {

/// From the "shift" or "pairs" of `step`: the place that each of `size` places receives from, or -1.
std::vector<int> read_permutation(const Node& step, int size);

}  // namespace shardsim::internal
