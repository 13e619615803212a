#pragma once

#include "core/exec/code.hpp"
#include "sim/model/moves.hpp"

// Compares what a move left on each rank with what the target layout puts there. Nothing here sees the plan. The
// tensor holds 0, 1, 2, ..., and the failures have only a kind and a message.
namespace shardsim::internal {

/// Whether every element differs from its neighbours, by more than the move's reductions may round.
bool tells_elements_apart(const Spec& from, const Spec& to);

std::optional<Failure> check_shapes(World& world, const Spec& to, const Shapes& shapes);
/// For shards of the right shapes. Replicas that differ come before wrong values.
std::optional<Failure> check_elements(World& world, const Spec& from, const Spec& to, const Shards& shards);
std::optional<Failure> check_expected_shards(const Spec& from, const Spec& to, const Shards& shards,
                                             const ShardValues& expected);

}  // namespace shardsim::internal
