#pragma once

#include <optional>

#include "core/layout/layout.hpp"

namespace shardsim::internal {

/// The placements, if there are any, under which each rank holds the same row-major elements of `shape` as it does
/// of `input`. Flattening [batch, S(sequence)] gives a strided shard, and unflattening that gives the plain one back.
std::optional<Placements> reshaped_placements(const Layout& input, const Dims& shape);

}  // namespace shardsim::internal
