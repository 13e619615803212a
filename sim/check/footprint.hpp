#pragma once

#include "core/exec/code.hpp"

namespace shardsim::internal {

/// About the most bytes that the shards of all ranks take at once, with equal ones stored once.
double simulated_peak_bytes(const Code& code);

}  // namespace shardsim::internal
