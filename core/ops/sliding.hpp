#pragma once

#include "core/ops/declaration.hpp"

// Windows that slide over the last dimensions of a tensor, for convolutions and pooling.
namespace shardsim::internal {

/// How they slide along one dimension.
struct Slide {
  /// From a window's first element to its last.
  int64_t span() const { return (size - 1) * dilation + 1; }
  /// How many there are along `length`. Not positive if none fits.
  int64_t count(int64_t length) const;

  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  /// The padding at each end.
  int64_t before = 0;
  int64_t after = 0;
  /// Whether a last window may hang over the padding's end.
  bool rounds_up = false;
};
using Slides = std::vector<Slide>;

/// The argument `name` for each of `count` dimensions, where one number serves for all. Refuses one below `least`.
Integers for_each_spatial_dim(std::string_view op, const Args& args, std::string_view name, int count, int64_t least);
/// Refuses an `x` in whose last dimensions no window fits.
void require_a_window(std::string_view op, const Tensor& x, const Slides& slides);

/// The last dimensions of `x` become one that counts the windows for each, and then one that runs through a window for
/// each. Outside `x`, they hold `fill`.
Tensor windows_of(const Tensor& x, const Slides& slides, Scalar fill);
/// The gradient of `windows_of`, for an `x` of `shape`.
Tensor windows_summed_back(const Tensor& windows, const Dims& shape, const Slides& slides);
/// `windows_of` along one dimension. `slide_for` gives the slide of a window's size, which may be unknown until then.
Expr windows_along(Expr x, int dim, const formula::Extent& size, const std::function<Slide(int64_t)>& slide_for,
                   Scalar fill);

}  // namespace shardsim::internal
