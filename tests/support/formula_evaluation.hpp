#pragma once

#include "core/formula/formula.hpp"

namespace shardsim::internal {

/// Works out a formula of fixed sizes element by element, as it is written. Floats are computed and given as float64.
Tensors evaluate(const formula::Formula& formula, const Tensors& operands);

}  // namespace shardsim::internal
