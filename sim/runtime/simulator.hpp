#pragma once

#include <memory>

#include "core/exec/backend.hpp"

namespace shardsim::internal {

/// All ranks in this process, with kernels spread over the shared threads. Any number of threads may use it at once.
std::unique_ptr<Backend> make_simulator();

}  // namespace shardsim::internal
