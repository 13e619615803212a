#pragma once

#include <optional>
#include <string>

#include "core/tensor/tensor.hpp"

namespace shardsim::internal {

/// An element may be off by `relative * (|wanted| + spread) + absolute + noise`. Integers and bools must be equal.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  /// Each is undefined, or has the values' shape.
  Tensor spread;
  Tensor noise;
  /// Lets NaN stand for an infinity: pieces of an infinite sum may have both signs.
  bool merges_non_finite = false;
};

/// The first element that is off, and how many are.
struct Difference {
  Dims element;
  Scalar got;
  Scalar wanted;
  double allowed;
  int64_t count;
  int64_t total;
};

/// Of two host tensors of one shape. NaN equals NaN.
std::optional<Difference> first_difference(const Tensor& got, const Tensor& wanted, const Tolerance& tolerance);

/// The root mean square of the finite elements.
double typical_size(const Tensor& x);

/// "3 of 12 elements differ by more than 1e-06".
std::string describe_extent(const Difference& difference);

}  // namespace shardsim::internal
