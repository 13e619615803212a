#include "sim/judges/values/difference.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/base/random.hpp"
#include "core/tensor/element.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/values/tracking/tracker.hpp"

namespace shardsim::internal {
namespace {

/// A tensor's elements as `T`; zeros if it is undefined.
template <class T>
class Elements {
 public:
  Elements(const Tensor& x, DType dtype)
      : held_(x.defined() ? contiguous(cast(x, dtype)) : x), data_(held_.data<T>()) {}
  const T* data() const { return data_; }
  T operator[](int64_t index) const { return data_ != nullptr ? data_[index] : T{}; }

 private:
  Tensor held_;
  const T* data_;
};

/// How many of the first elements are finite and agree. It looks at whole groups with no branch, so it may stop short.
template <class T>
int64_t count_agreeing(const T* got, const T* wanted, const T* spread, int64_t total, const Tolerance& tolerance) {
  constexpr int64_t group = 32;
  // Computing in `T` must allow no more than the exact comparison does.
  constexpr double margin = 1 - 0x1p-20;
  const auto relative = static_cast<T>(tolerance.relative * margin);
  const auto absolute = static_cast<T>(tolerance.absolute * margin);
  const std::array<T, group> no_spread{};
  int64_t start = 0;
  for (; start + group <= total; start += group) {
    const T* const spreads = spread != nullptr ? spread + start : no_spread.data();
    int faults = 0;
    for (int64_t i = 0; i < group; ++i) {
      const T allowed = relative * (std::abs(wanted[start + i]) + spreads[i]) + absolute;
      const T gap = std::abs(got[start + i] - wanted[start + i]);
      faults |= static_cast<int>(!(gap < allowed)) | static_cast<int>(!(allowed < std::numeric_limits<T>::max()));
    }
    if (faults != 0) break;
  }
  return start;
}

template <class T>
std::optional<Difference> compare_as(DType dtype, const Tensor& got, const Tensor& wanted, const Tolerance& tolerance) {
  const Elements<T> ours(got, dtype);
  const Elements<T> theirs(wanted, dtype);
  const Elements<T> spread(tolerance.spread, dtype);
  const Elements<double> errors(tolerance.errors, DType::Float64);
  const int64_t total = wanted.numel();
  std::optional<Difference> first;
  int64_t i = 0;
  if constexpr (std::is_floating_point_v<T>)
    i = count_agreeing(ours.data(), theirs.data(), spread.data(), total, tolerance);
  for (; i < total; ++i) {
    const auto a = static_cast<double>(ours[i]);
    const auto b = static_cast<double>(theirs[i]);
    double allowed = 0;
    if constexpr (std::is_integral_v<T>) {
      if (ours[i] == theirs[i]) continue;
    } else if (std::isfinite(a) && std::isfinite(b)) {
      // Equality is not tried first: it holds for about every other element, which no branch predictor can follow.
      allowed = tolerance.relative * (std::abs(b) + spread[i]) + tolerance.absolute + errors[i];
      if (std::abs(a - b) <= allowed || a == b) continue;
    } else if (a == b || errors[i] >= unbounded_error ||
               (tolerance.merges_non_finite ? !std::isfinite(a) && !std::isfinite(b)
                                            : std::isnan(a) && std::isnan(b))) {
      continue;
    }
    if (!first) first = Difference{unravel(i, wanted.shape()), got.at(i), wanted.at(i), allowed, 0, total};
    ++first->count;
    if (std::isfinite(a - b)) first->largest_gap = std::max(first->largest_gap, std::abs(a - b));
    if (first->overflows || std::isfinite(a) || !(std::abs(b) < 0.9 * facts_of(got.dtype()).format.largest)) continue;
    first = Difference{unravel(i, wanted.shape()), got.at(i), wanted.at(i), 0, first->count, total,
                       first->largest_gap,         true};
  }
  return first;
}

/// It may miss that floats do. Integers are packed to tell, as that takes less memory than widening them.
bool have_same_bytes(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) return false;
  if (!a.is_contiguous() || !b.is_contiguous())
    return !is_floating(a.dtype()) && have_same_bytes(contiguous(a), contiguous(b));
  return a.bytes() == b.bytes() || std::memcmp(a.bytes(), b.bytes(), a.numel() * size_of(a.dtype())) == 0;
}

void look_at(double wanted, double spread, double error, const Tolerance& tolerance, Sight& sight) {
  if (std::isnan(wanted)) ++sight.nans;
  if (wanted == 0 || !std::isfinite(wanted)) return;
  const double allowed = tolerance.relative * (std::abs(wanted) + spread) + tolerance.absolute + error;
  ++(allowed < std::abs(wanted) / 10 ? sight.seen : sight.unseen);
}

}  // namespace

std::optional<Difference> first_difference(const Tensor& got, const Tensor& wanted, const Tolerance& tolerance) {
  if (wanted.numel() == 0) return std::nullopt;
  if (have_same_bytes(got, wanted)) return std::nullopt;
  const DType dtype = compute_type(promote(got.dtype(), wanted.dtype()));
  if (dtype == DType::Int64) return compare_as<int64_t>(dtype, got, wanted, tolerance);
  if (dtype == DType::Float32) return compare_as<float>(dtype, got, wanted, tolerance);
  return compare_as<double>(dtype, got, wanted, tolerance);
}

Sight sight_of(const Tensor& wanted, const Tolerance& tolerance, int64_t enough) {
  Sight sight;
  if (!is_floating(wanted.dtype()) || wanted.numel() == 0) return sight;
  // The first element is most often enough, and can be read with no copy.
  const auto first = [](const Tensor& x) { return x.defined() ? x.at(0).real() : 0; };
  look_at(first(wanted), first(tolerance.spread), first(tolerance.errors), tolerance, sight);
  if (sight.seen >= enough) return sight;
  visit_compute_type(compute_type(wanted.dtype()), [&]<class T>(T) {
    const Elements<T> values(wanted, compute_type(wanted.dtype()));
    const Elements<T> spread(tolerance.spread, compute_type(wanted.dtype()));
    const Elements<double> errors(tolerance.errors, DType::Float64);
    for (int64_t i = 1, count = wanted.numel(); i < count && sight.seen < enough; ++i) {
      look_at(static_cast<double>(values[i]), static_cast<double>(spread[i]), errors[i], tolerance, sight);
    }
  });
  return sight;
}

double typical_size(const Tensor& x) {
  constexpr int64_t enough = 64;
  const int64_t count = x.numel();
  std::vector<double> sizes;
  const auto take = [&](int64_t index) {
    const double size = std::abs(x.at(index).real());
    if (size > 0 && std::isfinite(size)) sizes.push_back(size);
  };
  // A regular step could fall in with the rows, and meet one column alone.
  Random random(0);
  for (int64_t drawn = 0; count > enough && drawn < enough; ++drawn) take(random.below(count));
  if (std::ssize(sizes) < enough / 4) {
    sizes.clear();
    for (int64_t index = 0; index < count && std::ssize(sizes) < enough; ++index) take(index);
  }
  if (sizes.empty()) return 0;
  const auto quartile = sizes.begin() + std::ssize(sizes) / 4;
  std::ranges::nth_element(sizes, quartile);
  return *quartile;
}

std::string describe_extent(const Difference& difference) {
  const std::string start = fmt::format("{} of {} element(s) differ", difference.count, difference.total);
  return difference.allowed > 0 ? fmt::format("{}; this one may be off by {:.2g}", start, difference.allowed) : start;
}

}  // namespace shardsim::internal
