#pragma once

#include <span>

#include "core/layout/placement.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {

/// Every reduction is a fold of `before_fold` of each piece, and then `after_fold`.
inline Fold fold_of(const Placement& partial) {
  if (partial.reduction == Reduction::Max) return Fold::Max;
  if (partial.reduction == Reduction::Min) return Fold::Min;
  return partial.reduction == Reduction::Product ? Fold::Product : Fold::Sum;
}

/// Half types widen to float32, so that a reduction rounds once.
inline Tensor before_fold(const Tensor& piece, const Placement& partial) {
  const Tensor wide = widened(piece);
  return partial.reduction == Reduction::Norm ? pow(abs(wide), partial.order) : wide;
}

inline Tensor after_fold(const Tensor& folded, const Placement& partial, int64_t divisor) {
  if (partial.reduction == Reduction::Norm) return pow(folded, 1 / partial.order);
  return divisor == 1 ? folded : folded / Scalar(divisor);
}

/// The value that `pieces` are pending, before it is rounded to their dtype.
inline Tensor fold_pieces(std::span<const Tensor> pieces, const Placement& partial, int64_t divisor) {
  Tensor folded = before_fold(pieces[0], partial);
  for (const Tensor& piece : pieces.subspan(1)) folded = combine(fold_of(partial), folded, before_fold(piece, partial));
  return after_fold(folded, partial, divisor);
}

}  // namespace shardsim::internal
