#include "sim/judges/values/difference.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

/// A tensor's elements as `T`; zeros if it is undefined.
template <class T>
class Elements {
 public:
  Elements(const Tensor& x, DType dtype)
      : held_(x.defined() ? contiguous(cast(x, dtype)) : x), data_(held_.data<T>()) {}
  T operator[](int64_t index) const { return data_ != nullptr ? data_[index] : T{}; }

 private:
  Tensor held_;
  const T* data_;
};

template <class T>
std::optional<Difference> compare_as(DType dtype, const Tensor& got, const Tensor& wanted, const Tolerance& tolerance) {
  const Elements<T> ours(got, dtype);
  const Elements<T> theirs(wanted, dtype);
  const Elements<T> spread(tolerance.spread, dtype);
  const Elements<double> noise(tolerance.noise, DType::Float64);
  const int64_t total = wanted.numel();
  std::optional<Difference> first;
  for (int64_t i = 0; i < total; ++i) {
    double allowed = 0;
    if constexpr (std::is_integral_v<T>) {
      if (ours[i] == theirs[i]) continue;
    } else {
      // Equality is not tried first: it holds for about every other element, which no branch predictor can follow.
      const double a = ours[i];
      const double b = theirs[i];
      if (std::isfinite(a) && std::isfinite(b)) {
        allowed = tolerance.relative * (std::abs(b) + spread[i]) + tolerance.absolute + noise[i];
        if (std::abs(a - b) <= allowed || a == b) continue;
      } else if (a == b || (tolerance.merges_non_finite ? !std::isfinite(a) && !std::isfinite(b)
                                                        : std::isnan(a) && std::isnan(b))) {
        continue;
      }
    }
    if (!first) first = Difference{unravel(i, wanted.shape()), got.at(i), wanted.at(i), allowed, 0, total};
    ++first->count;
  }
  return first;
}

}  // namespace

std::optional<Difference> first_difference(const Tensor& got, const Tensor& wanted, const Tolerance& tolerance) {
  if (wanted.numel() == 0) return std::nullopt;
  if (got.dtype() == wanted.dtype() && got.is_contiguous() && wanted.is_contiguous() &&
      std::memcmp(got.bytes(), wanted.bytes(), got.numel() * size_of(got.dtype())) == 0) {
    return std::nullopt;
  }
  const DType dtype = compute_type(promote(got.dtype(), wanted.dtype()));
  if (dtype == DType::Int64) return compare_as<int64_t>(dtype, got, wanted, tolerance);
  if (dtype == DType::Float32) return compare_as<float>(dtype, got, wanted, tolerance);
  return compare_as<double>(dtype, got, wanted, tolerance);
}

double typical_size(const Tensor& x) {
  const Elements<double> elements(x, DType::Float64);
  const int64_t count = x.numel();
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (std::isfinite(elements[i])) largest = std::max(largest, std::abs(elements[i]));
  }
  if (largest == 0) return 0;
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (std::isfinite(elements[i])) squares += (elements[i] / largest) * (elements[i] / largest);
  }
  return largest * std::sqrt(squares / static_cast<double>(count));
}

std::string describe_extent(const Difference& difference) {
  const std::string start = fmt::format("{} of {} element(s) differ", difference.count, difference.total);
  return difference.allowed > 0 ? fmt::format("{}; this one may be off by {:.2g}", start, difference.allowed) : start;
}

}  // namespace shardsim::internal
