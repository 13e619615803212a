#include "sim/judges/training/location.hpp"

#include <algorithm>

#include "core/base/errors.hpp"

namespace shardsim::internal::training {
namespace {

void append_region(Location& location, const Region& region, const Dims& shape, int dim, Stretch& next, int64_t row) {
  for (const Interval& interval : region[dim]) {
    if (dim + 1 == shape.size()) {
      append(location, {next.target, next.local, row * shape[dim] + interval.begin, interval.size()});
      next.local += interval.size();
      continue;
    }
    for (int64_t index = interval.begin; index < interval.end; ++index) {
      append_region(location, region, shape, dim + 1, next, row * shape[dim] + index);
    }
  }
}

Location::const_iterator first_reaching(const Location& location, int64_t local) {
  return std::ranges::upper_bound(location, local, {}, [](const Stretch& one) { return one.local + one.length; });
}

}  // namespace

void append(Location& location, const Stretch& stretch) {
  if (stretch.length <= 0) return;
  if (!location.empty()) {
    Stretch& last = location.back();
    if (last.target == stretch.target && last.local + last.length == stretch.local &&
        last.position + last.length == stretch.position) {
      last.length += stretch.length;
      return;
    }
  }
  location.push_back(stretch);
}

int64_t count_of(const Location& location) {
  int64_t count = 0;
  for (const Stretch& stretch : location) count += stretch.length;
  return count;
}

int only_target(const Location& location) {
  if (location.empty()) return -1;
  const int target = location[0].target;
  return std::ranges::all_of(location, [&](const Stretch& one) { return one.target == target; }) ? target : -1;
}

Location retargeted(Location location, int target) {
  for (Stretch& stretch : location) stretch.target = target;
  return location;
}

std::optional<Stretch> element_at(const Location& location, int64_t local) {
  const auto found = first_reaching(location, local);
  if (found == location.end() || found->local > local) return std::nullopt;
  return Stretch{found->target, local, found->position + local - found->local, 1};
}

Location location_of(const Region& region, const Dims& shape, int target) {
  if (region.empty()) return {{target, 0, 0, 1}};
  Location location;
  Stretch next{target, 0, 0, 0};
  append_region(location, region, shape, 0, next, 0);
  return location;
}

Region whole_region(const Dims& shape) {
  Region region;
  for (const int64_t size : shape) region.push_back({{0, size}});
  return region;
}

Location location_of(const StatedLayout& stated, const Dims& local_shape, int target) {
  try {
    const Layout layout(stated.mesh_shape, stated.shape, stated.placements);
    if (!(layout.local_shape(stated.coordinates) == local_shape)) return {};
    return location_of(layout.region(stated.coordinates), stated.shape, target);
  } catch (const Refusal&) {
    return {};
  }
}

Location composed(const Location& inner, const std::vector<Location>& outer) {
  Location location;
  for (const Stretch& stretch : inner) {
    const Location& through = outer[stretch.target];
    const int64_t end = stretch.position + stretch.length;
    for (auto part = first_reaching(through, stretch.position); part != through.end() && part->local < end; ++part) {
      const int64_t begin = std::max(part->local, stretch.position);
      append(location, {part->target, stretch.local + begin - stretch.position, part->position + begin - part->local,
                        std::min(end, part->local + part->length) - begin});
    }
  }
  return location;
}

bool fits(const Location& location, const Tensor& tensor, const Tensors& targets) {
  for (const Stretch& stretch : location) {
    const Tensor& target = targets[stretch.target];
    for (int64_t i = 0; i < stretch.length; ++i) {
      if (element(tensor, stretch.local + i) != element(target, stretch.position + i)) return false;
    }
  }
  return !location.empty();
}

}  // namespace shardsim::internal::training
