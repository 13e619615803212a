#pragma once

#include "core/exec/code.hpp"
#include "sim/model/moves.hpp"
#include "sim/model/program.hpp"

// Compares what a move left on each rank with what the target layout puts there. Nothing here sees the plan. The
// failures have only a kind and a message.
namespace shardsim::internal {

/// What the tensor holds, for all but `check_expected_shards`: each element's index, but for the first, which holds the
/// count plus one. A 0 could be lost or doubled unseen, and a 1 multiplied.
inline fill::Arange marked_elements(const Spec& spec) { return {product(spec.shape()) + 1}; }

/// Whether every element differs from its neighbours, by more than the move's reductions may round.
bool tells_elements_apart(const Spec& from, const Spec& to);

std::optional<Failure> check_shapes(World& world, const Spec& to, const Shapes& shapes);
/// For shards of the right shapes. Replicas that differ come before wrong values.
std::optional<Failure> check_elements(World& world, const Spec& from, const Spec& to, const Shards& shards);
/// For the move of a tensor that holds 0, 1, 2, ...
std::optional<Failure> check_expected_shards(const Spec& from, const Spec& to, const Shards& shards,
                                             const ShardValues& expected);

}  // namespace shardsim::internal
