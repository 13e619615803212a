#pragma once

#include "core/exec/code.hpp"

namespace shardsim::internal {

/// The most bytes that are alive at once in the instructions that `is_run` picks. A value is alive from its write to
/// its last read, or to the end if it is `kept`; a view counts as a copy.
double peak_bytes(const Code& code, const Locals& kept, const std::function<bool(const Instruction&)>& is_run,
                  const std::function<double(const Register&)>& bytes_of);

/// About the most bytes that the shards of all ranks take at once, with equal ones stored once. If it is plainly
/// under `harmless`, a rougher bound that is under it too may be given instead.
double simulated_peak_bytes(const Code& code, double harmless);

}  // namespace shardsim::internal
