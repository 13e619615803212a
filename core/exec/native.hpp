#pragma once

#include "core/exec/mover.hpp"

namespace shardsim::internal {

/// Runs a collective as one call of the backend's own for each group, with every member's boxes packed into a flat
/// buffer and padded to the longest. Does nothing, and gives nothing, unless each rank has an owner to itself and the
/// backend has a call that gives the simulator's result.
std::optional<std::vector<Shards>> run_natively(const Machine& machine, const Collective& collective, Ranks members,
                                                std::span<const Lane> lanes, std::string_view what);

}  // namespace shardsim::internal
