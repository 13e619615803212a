#include "core/base/dims.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace shardsim::internal {

void check_shape(const Dims& shape) {
  int64_t elements = 1;
  for (const int64_t size : shape) {
    if (size < 0) refuse("shape {} has a negative size", to_string(shape));
    if (__builtin_mul_overflow(elements, std::max<int64_t>(size, 1), &elements) || elements > limits::elements) {
      refuse("shape {} is past the limit of {} elements, and would fit in no memory", to_string(shape),
             limits::elements);
    }
  }
}

int wrap_dim(int64_t dim, int count) {
  if (dim < -count || dim >= count) refuse("dimension {} is out of range for {} dimension(s)", dim, count);
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

Dims unravel(int64_t index, const Dims& shape) {
  Dims coordinates = shape;
  for (int d = shape.size() - 1; d >= 0; --d) {
    coordinates[d] = index % shape[d];
    index /= shape[d];
  }
  return coordinates;
}

std::string to_string(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims.begin(), dims.end(), ", ")); }

}  // namespace shardsim::internal
