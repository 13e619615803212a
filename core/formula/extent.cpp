#include "core/formula/extent.hpp"

#include <algorithm>
#include <iterator>

namespace shardsim::internal::formula {

Extent Extent::of(Symbol symbol) {
  Extent extent;
  extent.symbols_.push_back(symbol);
  return extent;
}

Extent operator*(const Extent& a, const Extent& b) {
  Extent result;
  if (__builtin_mul_overflow(a.number_, b.number_, &result.number_)) throw NoFormula("its sizes overflow");
  if (result.number_ != 0) std::ranges::merge(a.symbols_, b.symbols_, std::back_inserter(result.symbols_));
  return result;
}

std::optional<Extent> Extent::over(const Extent& divisor) const {
  if (divisor.number_ == 0 || number_ % divisor.number_ != 0 || !std::ranges::includes(symbols_, divisor.symbols_)) {
    return std::nullopt;
  }
  Extent result(number_ / divisor.number_);
  std::ranges::set_difference(symbols_, divisor.symbols_, std::back_inserter(result.symbols_));
  return result;
}

Extent product_of(std::span<const Extent> extents) {
  Extent result;
  for (const Extent& extent : extents) result = result * extent;
  return result;
}

}  // namespace shardsim::internal::formula
