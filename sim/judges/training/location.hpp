#pragma once

#include <optional>
#include <vector>

#include "core/layout/layout.hpp"
#include "sim/judges/training/numbers.hpp"

namespace shardsim::internal::training {

/// Elements from `local` on, in row-major order, are those from `position` on of the tensor `target`.
struct Stretch {
  int target;
  int64_t local;
  int64_t position;
  int64_t length;

  friend bool operator==(const Stretch&, const Stretch&) = default;
};

/// Where a tensor's elements lie in others. Ascending in `local`; padding is in no stretch.
using Location = std::vector<Stretch>;

/// Joins it to the last stretch if it carries that on.
void append(Location& location, const Stretch& stretch);
int64_t count_of(const Location& location);
/// The one tensor that all of it lies in, or -1.
int only_target(const Location& location);
Location retargeted(Location location, int target);
/// The stretch of length 1 for one element.
std::optional<Stretch> element_at(const Location& location, int64_t local);

/// Of a shard that packs `region` of a target of `shape`.
Location location_of(const Region& region, const Dims& shape, int target);
Region whole_region(const Dims& shape);
/// Empty if the placements do not give a shard of `local_shape`.
Location location_of(const StatedLayout& stated, const Dims& local_shape, int target);
/// `inner` lies in tensors that lie at `outer`, by their number.
Location composed(const Location& inner, const std::vector<Location>& outer);

/// Calls `visit(stretch, local, position)` for each element.
template <class Visit>
void for_each_element(const Location& location, const Visit& visit) {
  for (const Stretch& stretch : location) {
    for (int64_t i = 0; i < stretch.length; ++i) visit(stretch, stretch.local + i, stretch.position + i);
  }
}

/// Whether `tensor` has the values of the targets there.
bool fits(const Location& location, const Tensor& tensor, const Tensors& targets);

}  // namespace shardsim::internal::training
