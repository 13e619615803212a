#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace shardsim::internal::formula {

/// A call cannot be written as a formula, so its rules can only be tested. The text says why.
class NoFormula : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The size of a dimension: a number times some unknown sizes, which are called symbols. Extents that compare equal are
/// equal at every size. Others may or may not be.
class Extent {
 public:
  using Symbol = char16_t;

  Extent(int64_t number = 1) : number_(number) {}
  static Extent of(Symbol symbol);

  bool is_fixed() const { return symbols_.empty(); }
  int64_t number() const { return number_; }
  const std::u16string& symbols() const { return symbols_; }

  friend bool operator==(const Extent&, const Extent&) = default;
  friend Extent operator*(const Extent& a, const Extent& b);
  /// The quotient, if it is whole at every size.
  std::optional<Extent> over(const Extent& divisor) const;

 private:
  int64_t number_;
  /// Sorted, with repeats.
  std::u16string symbols_;
};

using Extents = std::vector<Extent>;

Extent product_of(std::span<const Extent> extents);

}  // namespace shardsim::internal::formula
