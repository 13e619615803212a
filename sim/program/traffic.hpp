#pragma once

#include "core/exec/code.hpp"
#include "sim/program/run_program.hpp"

namespace shardsim::internal {

/// By collective and mesh dimension, in the order of their names.
std::vector<Traffic> traffic_of(const Code& code);

}  // namespace shardsim::internal
