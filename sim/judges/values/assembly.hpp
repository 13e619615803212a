#pragma once

#include "core/lower/value.hpp"

// Puts the ranks' shards of a placed tensor, on the host, back together.
namespace shardsim::internal {

/// The whole value in the copy of the mesh that `rank` is in, taken from the first replica of each shard.
Whole assemble(const Spec& spec, const Shards& shards, int rank);
/// Whether `assemble` would give the very bytes of `whole`. It makes no copy, and may miss that it would.
bool is_assembled_in(const Tensor& whole, const Spec& spec, const Shards& shards, int rank);

/// Pairs of ranks that should hold the same, and are not known to by sharing a slot. If each pair does, all replicas
/// do.
std::vector<std::pair<int, int>> replicas_to_compare(World& world, const Spec& spec, const Shards& shards);

/// The first rank in the mesh copy of `rank` that holds `element`, or a piece of it.
int holder_of(const Spec& spec, const Dims& element, int rank);

/// The place in the whole tensor of an element of the shard of `rank`.
Dims whole_element(const Spec& spec, const Dims& local_element, int rank);

}  // namespace shardsim::internal
