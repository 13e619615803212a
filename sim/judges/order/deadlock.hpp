#pragma once

#include "sim/judges/order/rehearsal.hpp"

namespace shardsim::internal {

/// Who waits for whom, if a rehearsal of a whole program that found no mismatch has left any call unmet.
std::optional<Failure> find_deadlock(const Calls& calls, const Rehearsal& rehearsal);

}  // namespace shardsim::internal
