#pragma once

#include <cmath>
#include <limits>
#include <span>

#include "core/layout/layout.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {

/// Every reduction is a fold of `before_fold` of each piece, and then `after_fold`.
inline Fold fold_of(const Placement& partial) {
  if (partial.reduction == Reduction::Max) return Fold::Max;
  if (partial.reduction == Reduction::Min) return Fold::Min;
  if (std::isinf(partial.order)) return partial.order > 0 ? Fold::Max : Fold::Min;
  return partial.reduction == Reduction::Product ? Fold::Product : Fold::Sum;
}

/// A norm of order 0 is a count, and one of infinite order an extreme; the others are a root of a sum of powers.
inline bool folds_powers(const Placement& partial) { return partial.order != 0 && !std::isinf(partial.order); }

/// The piece that leaves a sum, a product or a norm as it is.
inline Scalar identity_of(const Placement& partial) {
  if (partial.order < 0) return std::numeric_limits<double>::infinity();
  return partial.reduction == Reduction::Product ? 1 : 0;
}

/// What a sum over `dims` is divided by: the number of ranks along those that are pending an average.
inline int64_t averaged_count(const Layout& layout, const MeshDims& dims) {
  int64_t count = 1;
  for (const int dim : dims) {
    if (layout.placement(dim).is_partial(Reduction::Avg)) count *= layout.mesh_shape()[dim];
  }
  return count;
}

/// Half types widen to float32, so that a reduction rounds once.
inline Tensor before_fold(const Tensor& piece, const Placement& partial) {
  Tensor wide = widened(piece);
  if (partial.reduction != Reduction::Norm) return wide;
  return folds_powers(partial) ? pow(abs(wide), partial.order) : abs(wide);
}

inline Tensor after_fold(const Tensor& folded, const Placement& partial, int64_t divisor) {
  if (folds_powers(partial)) return pow(folded, 1 / partial.order);
  return divisor == 1 ? folded : folded / Scalar(divisor);
}

/// The value that `pieces` are pending, before it is rounded to their dtype.
inline Tensor fold_pieces(std::span<const Tensor> pieces, const Placement& partial, int64_t divisor) {
  if (partial.is_linear_partial()) return after_fold(sum_in_order(pieces), partial, divisor);
  Tensor folded = before_fold(pieces[0], partial);
  for (const Tensor& piece : pieces.subspan(1)) folded = combine(fold_of(partial), folded, before_fold(piece, partial));
  return after_fold(folded, partial, divisor);
}

}  // namespace shardsim::internal
