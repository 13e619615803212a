#pragma once

#include "sim/input/json/node.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// A step's "expect". The entries of ranks outside `when` may hold anything. Throws InputError.
Expectations read_expectations(const Node& expect, const When& when, int ranks);

}  // namespace shardsim::internal
