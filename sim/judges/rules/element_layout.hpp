#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "core/base/dims.hpp"
#include "core/layout/placement.hpp"

namespace shardsim::internal::rules {

/// A set of conditions, one bit each.
using Conditions = unsigned;
constexpr Conditions only(Condition condition) { return 1U << static_cast<unsigned>(condition); }
inline constexpr Conditions all_conditions =
    only(Condition::Always) | only(Condition::Nonempty) | only(Condition::Even);

/// A small tensor's layout, written out element by element for each rank of a row-major mesh.
class ElementLayout {
 public:
  struct Part {
    Dims shape;
    /// Its place on the pending dimensions.
    int piece;
    /// The first rank that must hold the same.
    int replica;
    /// The next rank whose piece is reduced with this one; 0 after the last.
    int next_piece;
    /// Where its elements start in `elements_`.
    size_t start;
  };

  ElementLayout() = default;
  ElementLayout(const Dims& mesh, const Dims& shape, const Placements& placements) { assign(mesh, shape, placements); }
  /// Keeps its memory, as a sweep makes many.
  void assign(const Dims& mesh, const Dims& shape, const Placements& placements);

  /// False if a sharded dimension is missing. It then has no parts, and meets every condition.
  bool fits() const { return !parts_.empty(); }
  Conditions meets() const { return meets_; }
  bool is_sharded() const { return is_sharded_; }
  bool is_partial() const { return partial_.is_partial(); }
  const Placement& partial() const { return partial_; }
  const std::vector<Part>& parts() const { return parts_; }
  /// The row-major position in the whole tensor of element `index` of `part`.
  int64_t position(const Part& part, int64_t index) const {
    return is_sharded_ ? elements_[part.start + index] : index;
  }

  /// Reduces the pieces of one element. Max and min keep NaN, and integers wrap round.
  double reduce(std::span<const double> pieces) const;
  int64_t reduce(std::span<const int64_t> pieces, bool is_bool) const;

 private:
  void list_elements(const Dims& mesh, const Dims& shape, const Placements& placements);
  /// Overflows only if its result does.
  double wide_sum(std::span<const double> pieces) const;
  double norm(std::span<const double> pieces) const;

  std::vector<Part> parts_;
  std::vector<int32_t> elements_;
  Conditions meets_ = all_conditions;
  bool is_sharded_ = false;
  Placement partial_;
  /// The number of ranks that a sum is averaged over.
  double divisor_ = 1;
};

[[gnu::always_inline]] inline double ElementLayout::reduce(std::span<const double> pieces) const {
  double result = pieces.front();
  const std::span<const double> rest = pieces.subspan(1);
  switch (partial_.reduction) {
    case Reduction::Max:
      for (const double piece : rest) result = std::isnan(piece) ? piece : std::max(result, piece);
      return result;
    case Reduction::Min:
      for (const double piece : rest) result = std::isnan(piece) ? piece : std::min(result, piece);
      return result;
    case Reduction::Product:
      for (const double piece : rest) result *= piece;
      return result;
    case Reduction::Norm:
      return norm(pieces);
    default:
      for (const double piece : rest) result += piece;
      return std::isfinite(result) ? result / divisor_ : wide_sum(pieces);
  }
}

}  // namespace shardsim::internal::rules
