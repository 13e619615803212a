#pragma once

#include "core/lower/lowering.hpp"
#include "sim/model/program.hpp"

namespace shardsim::internal {

/// What `Lowering::load` needs. The source makes only the shards that it is asked for, and splits a Partial into
/// unequal pieces; a whole value never depends on its placements.
struct LeafSource {
  const Partition* varies;
  Kernel::Load load;
};

LeafSource leaf_source(World& world, const Spec& spec, Fill fill, uint64_t seed = 0);

/// The whole value, on the host.
Tensor filled(const Dims& shape, DType dtype, Fill fill, uint64_t seed);

}  // namespace shardsim::internal
