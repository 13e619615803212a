#pragma once

#include "sim/judges/order/rehearsal.hpp"

namespace shardsim::internal {

/// Who waits for whom, if a rehearsal of a whole program that found no mismatch has left any call unmet.
/// The ranks that are `excused` are not blamed.
std::optional<Failure> find_deadlock(const Calls& calls, const Rehearsal& rehearsal,
                                     const std::vector<bool>& excused = {});

/// By rank: whether it is one of `ranks`, or waits only for those, directly or through others.
std::vector<bool> held_up_only_by(const Calls& calls, const Rehearsal& rehearsal, std::vector<bool> ranks);

}  // namespace shardsim::internal
