#include "core/layout/pieces.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

/// The largest power of two that is at most `magnitude`, for a normal number.
double power_below(double magnitude) {
  return std::bit_cast<double>(std::bit_cast<uint64_t>(magnitude) & 0x7FF0000000000000ULL);
}

/// A non-negative `x`, cut down to a multiple of `step`.
double cut_to(double x, double step) { return static_cast<double>(static_cast<int64_t>(x / step)) * step; }

/// Splits one number at a time. The caller gives piece 0 to a random rank.
class FloatSplitter {
 public:
  using Number = double;

  /// Zero is split into pieces of about the size `typical`.
  FloatSplitter(DType dtype, const Placement& partial, double typical, Random& random)
      : partial_(partial),
        epsilon_(epsilon(dtype)),
        smallest_(smallest_normal(dtype)),
        largest_(facts_of(dtype).format.largest),
        typical_(typical),
        random_(random) {}

  void split(double value, std::span<double> pieces) {
    switch (partial_.reduction) {
      case Reduction::Sum:
        return split_sum(value, pieces, true);
      case Reduction::Avg:
        return split_average(value, pieces);
      case Reduction::Max:
        return split_extreme(value, -size_of(value), pieces);
      case Reduction::Min:
        return split_extreme(value, size_of(value), pieces);
      case Reduction::Product:
        return split_product(value, pieces);
      case Reduction::Norm:
        return split_norm(std::abs(value), pieces);
      case Reduction::Masked:
        return give_to_one(value, 0, pieces);
    }
  }

 private:
  /// The numbers of the dtype that are no larger than `value`'s power of two allows.
  struct Grid {
    /// Every multiple of `unit` up to the magnitude plus `headroom` is a number of the dtype.
    double unit;
    double headroom;
    /// Pieces are coarse where they can be, which leaves bits for later arithmetic on them.
    double step;
  };

  double size_of(double value) const { return value == 0 ? typical_ : std::abs(value); }

  Grid grid_of(double value) const {
    const double base = power_below(std::max(size_of(value), smallest_));
    const double unit = base * epsilon_;
    return {unit, std::min((base - std::abs(value)) + (base - unit), std::max(largest_ - std::abs(value), 0.0)),
            std::max(unit, base * 0x1p-10)};
  }

  static void give_to_one(double value, double rest, std::span<double> pieces) {
    std::ranges::fill(pieces, rest);
    pieces[0] = value;
  }

  /// The pieces of each sign add up to a number on the grid, so no partial sum rounds.
  void split_sum(double value, std::span<double> pieces, bool may_cancel) {
    if (!std::isfinite(value)) return give_to_one(value, 0, pieces);
    const Grid grid = grid_of(value);
    const double sign = value < 0 ? -1 : 1;
    double left = std::abs(value);
    size_t last = pieces.size() - 1;
    if (may_cancel && (value == 0 || random_.one_in(2))) {
      const double opposed = cut_to(grid.headroom * random_.uniform(), grid.step);
      pieces[last--] = -sign * opposed;
      left += opposed;
    }
    for (size_t i = last; i > 0; --i) {
      const double share = cut_to(left * (2 * random_.uniform() / static_cast<double>(i + 1)), grid.step);
      pieces[i] = sign * share;
      left -= share;
    }
    pieces[0] = sign * left;
  }

  /// Each pair of pieces adds up to twice the value, exactly, and one of the two lies on the other side of zero.
  void split_average(double value, std::span<double> pieces) {
    std::ranges::fill(pieces, value);
    if (!(std::abs(value) < largest_ / 2)) return;
    const Grid grid = grid_of(2 * value);
    const double sign = value < 0 ? -1 : 1;
    for (size_t i = 0; i + 1 < pieces.size(); i += 2) {
      const double opposed = cut_to(grid.headroom * (1 - 0.75 * random_.uniform()), grid.step);
      pieces[i] = 2 * value + sign * opposed;
      pieces[i + 1] = -sign * opposed;
    }
  }

  /// Rounding is monotonic, so it never takes a piece past the value.
  void split_extreme(double value, double reach, std::span<double> pieces) {
    give_to_one(value, value, pieces);
    if (!std::isfinite(value)) return;
    for (double& piece : pieces.subspan(1)) piece = std::clamp(value + reach * random_.uniform(), -largest_, largest_);
  }

  void split_product(double value, std::span<double> pieces) {
    give_to_one(value, 1, pieces);
    if (std::abs(value) > 4 * smallest_ && std::abs(value) < largest_ / 4) pieces[1] = random_.one_in(2) ? 2 : 0.5;
    for (double& piece : pieces.subspan(1)) {
      if (random_.one_in(2)) piece = -piece;
      pieces[0] /= piece;
    }
  }

  void split_norm(double value, std::span<double> pieces) {
    const double order = partial_.order;
    if (order == 0 || order == 1) return split_sum(value, pieces, false);
    if (std::isinf(order)) return split_extreme(value, order > 0 ? -value : value, pieces);
    give_to_one(value, order > 0 ? 0 : std::numeric_limits<double>::infinity(), pieces);
    if (order != 2 || !std::isfinite(value)) return;
    const double fifth = cut_to(value / 5, grid_of(value).step);
    if (5 * fifth != value) return;
    pieces[0] = 4 * fifth;
    pieces[1] = 3 * fifth;
  }

  Placement partial_;
  double epsilon_;
  double smallest_;
  double largest_;
  double typical_;
  Random& random_;
};

class IntegerSplitter {
 public:
  using Number = int64_t;

  IntegerSplitter(DType dtype, Reduction reduction, Random& random)
      : is_bool_(dtype == DType::Bool),
        lowest_(facts_of(dtype).lowest),
        largest_(facts_of(is_bool_ ? DType::Int64 : dtype).highest),
        reduction_(reduction),
        random_(random) {}

  void split(int64_t value, std::span<int64_t> pieces) {
    pieces[0] = value;
    for (int64_t& piece : pieces.subspan(1)) {
      if (reduction_ == Reduction::Masked) {
        piece = 0;
      } else {
        piece = is_bool_ ? bool_beside(value) : take_from(pieces[0], value);
      }
    }
  }

 private:
  int64_t bool_beside(int64_t value) {
    const bool is_or = reduction_ == Reduction::Sum || reduction_ == Reduction::Max;
    return (value != 0) == is_or ? random_.below(2) : value;
  }

  /// Another piece, with `first` changed to make up for it.
  int64_t take_from(int64_t& first, int64_t value) {
    constexpr int64_t farthest = 1 << 20;
    const int64_t reach = std::abs(std::clamp(value, -farthest, farthest)) + 2;
    const int64_t distance = random_.below(reach + 1);
    const auto lowered = [&](int64_t x) { return x < lowest_ + distance ? x : x - distance; };
    const auto raised = [&](int64_t x) { return x > largest_ - distance ? x : x + distance; };
    if (reduction_ == Reduction::Max) return lowered(value);
    if (reduction_ == Reduction::Min) return raised(value);
    if (reduction_ == Reduction::Product) {
      const int64_t factor =
          (first % 2 == 0 && distance % 2 == 0 ? 2 : 1) * int64_t{random_.one_in(2) || lowest_ == 0 ? 1 : -1};
      if (first == lowest_ || first == 0) return first == 0 ? factor : 1;
      first /= factor;
      return factor;
    }
    const int64_t before = first;
    const int64_t after = random_.one_in(2) ? lowered(value) : raised(value);
    if (before - after >= lowest_ && before - after <= largest_) first = after;
    return before - first;
  }

  bool is_bool_;
  int64_t lowest_;
  int64_t largest_;
  Reduction reduction_;
  Random& random_;
};

template <class T>
double typical_size(const Tensor& values) {
  constexpr int64_t sample = 64;
  double largest = 0;
  for (const T value : std::span(values.data<T>(), std::min(values.numel(), sample))) {
    if (std::isfinite(value)) largest = std::max<double>(largest, std::abs(value));
  }
  return largest == 0 ? 1 : std::min(largest, 1024.0);
}

template <class T, class Splitter>
Tensors split_elements(const Tensor& values, Splitter splitter, int count, Random& random) {
  Tensors pieces(count);
  for (Tensor& piece : pieces) piece = Tensor::empty(values.shape(), values.dtype(), values.device(), values.batch());
  std::vector<typename Splitter::Number> numbers(count);
  const int64_t elements = values.numel() * values.batch();
  for (int64_t element = 0; element < elements; ++element) {
    splitter.split(values.data<T>()[element], numbers);
    int64_t rank = random.below(count);
    for (const auto number : numbers) {
      pieces[rank].data<T>()[element] = static_cast<T>(number);
      if (++rank == count) rank = 0;
    }
  }
  return pieces;
}

template <class T>
Tensors split_floats(const Tensor& values, DType dtype, const Placement& partial, int count, Random& random) {
  return split_elements<T>(values, FloatSplitter(dtype, partial, typical_size<T>(values), random), count, random);
}

}  // namespace

Tensor shard_of(const Tensor& whole, const Region& region) {
  Tensor result = whole;
  for (int d = 0; d < whole.ndim(); ++d) {
    if (region[d].size() > 1) continue;
    const Interval kept = region[d].empty() ? Interval{0, 0} : region[d].front();
    if (kept.size() != whole.shape()[d]) result = narrow(result, d, kept.begin, kept.size());
  }
  for (int d = 0; d < whole.ndim(); ++d) {
    if (region[d].size() <= 1) continue;
    Dims shape = result.shape();
    shape[d] = 0;
    for (const Interval& kept : region[d]) shape[d] += kept.size();
    const Tensor packed = Tensor::empty(shape, whole.dtype(), whole.device(), whole.batch());
    int64_t filled = 0;
    for (const Interval& kept : region[d]) {
      copy_into(narrow(packed, d, filled, kept.size()), narrow(result, d, kept.begin, kept.size()));
      filled += kept.size();
    }
    result = packed;
  }
  return result;
}

std::vector<Tensor> split_partial(const Tensor& value, const Placement& partial, int count, Random& random) {
  const DType dtype = value.dtype();
  if (count == 1 || value.is_abstract())
    return Tensors(count, partial.is_partial(Reduction::Norm) ? abs(value) : value);
  const Tensor values = contiguous(cast(value, compute_type(dtype)));
  Tensors pieces;
  if (!is_floating(dtype)) {
    pieces = split_elements<int64_t>(values, IntegerSplitter(dtype, partial.reduction, random), count, random);
  } else if (dtype == DType::Float64) {
    pieces = split_floats<double>(values, dtype, partial, count, random);
  } else {
    pieces = split_floats<float>(values, dtype, partial, count, random);
  }
  for (Tensor& piece : pieces) piece = cast(piece, dtype);
  return pieces;
}

}  // namespace shardsim::internal
