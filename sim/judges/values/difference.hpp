#pragma once

#include <optional>
#include <string>

#include "core/tensor/tensor.hpp"

namespace shardsim::internal {

/// An element may be off by `relative * (|wanted| + spread) + absolute + errors`, and by anything if its error is
/// unbounded. Integers and bools must be equal.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  /// Each is undefined, or has the values' shape.
  Tensor spread;
  Tensor errors;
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
  /// Between finite elements that are off.
  double largest_gap = 0;
  /// Whether `got` is not finite, and `wanted` is not even near the limit of its dtype. Such an element comes first.
  bool overflows = false;
};

/// What a comparison would notice, if each wanted value were off by a tenth. Zeros and infinities count as neither.
struct Sight {
  int64_t seen = 0;
  int64_t unseen = 0;
  int64_t nans = 0;

  bool is_blind() const { return seen == 0 && unseen + nans > 0; }
  bool is_mostly_blind() const { return seen < unseen || is_blind(); }
};

/// Of two host tensors of one shape. NaN equals NaN.
std::optional<Difference> first_difference(const Tensor& got, const Tensor& wanted, const Tolerance& tolerance);

/// Stops counting once `enough` elements are seen.
Sight sight_of(const Tensor& wanted, const Tolerance& tolerance, int64_t enough = INT64_MAX);

/// The lower quartile of the sizes of a sample of the elements, zeros and non-finite ones aside. Unlike a mean, it
/// takes no notice of a mask.
double typical_size(const Tensor& x);

/// "3 of 12 elements differ by more than 1e-06".
std::string describe_extent(const Difference& difference);

}  // namespace shardsim::internal
