#pragma once

#include <vector>

#include "core/base/random.hpp"
#include "core/layout/layout.hpp"
#include "core/tensor/tensor.hpp"

// Cuts a whole host tensor into what the ranks hold of it.
namespace shardsim::internal {

/// The elements of `whole` in `region`, packed. A view where the region is one box.
Tensor shard_of(const Tensor& whole, const Region& region);

/// `count` unequal pieces, of about the size of `value`, that reduce to it as `partial` says; for a norm, to its
/// absolute value. They do so exactly in its dtype and in any order, except where the reduction itself must round: an
/// average whose total does not fit, or the powers and root of a norm. For a tensor that is pending on several mesh
/// dimensions, ask for all its pieces at once. A masked element has one owner. NaN and infinities survive.
std::vector<Tensor> split_partial(const Tensor& value, const Placement& partial, int count, Random& random);

}  // namespace shardsim::internal
