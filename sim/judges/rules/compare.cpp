#include "sim/judges/rules/compare.hpp"

#include <array>

#include "sim/model/rule_problem.hpp"

namespace shardsim::internal::rules {
namespace {

constexpr double rounding = 0x1p-44;

template <class T>
class Comparison {
 public:
  Comparison(const ElementLayout& layout, const Tensor& whole, DType dtype, const RankResults& ranks, int output,
             double slack)
      : layout_(layout), whole_(whole.data<T>()), dtype_(dtype), ranks_(ranks), output_(output), slack_(slack) {}

  std::optional<Discrepancy> run() const {
    for (int rank = 0; rank < ranks_.count; ++rank) {
      const ElementLayout::Part& part = layout_.parts()[rank];
      std::optional<Discrepancy> discrepancy;
      if (part.replica != rank) {
        discrepancy = check_replica(rank, part);
      } else if (part.piece == 0) {
        discrepancy = check_value(rank, part);
      }
      if (discrepancy) return discrepancy;
    }
    return std::nullopt;
  }

 private:
  const T* data(int rank) const { return ranks_.data<T>(rank, output_); }

  bool keeps_equal_pieces() const {
    const Placement& partial = layout_.partial();
    return !partial.is_partial() || partial.reduction == Reduction::Max || partial.reduction == Reduction::Min;
  }

  bool is_near(T got, T wanted, std::span<const T> pieces) const {
    if constexpr (std::is_integral_v<T>) {
      // Pieces are added in 64 bits, and a narrower integer wraps sooner.
      return dtype_ != DType::Bool && (static_cast<uint64_t>(got ^ wanted) << (64 - 8 * size_of(dtype_))) == 0;
    } else {
      if (std::isnan(wanted)) return std::isnan(got);
      if (leaves_range(wanted, pieces)) return true;
      double size = std::abs(wanted);
      if (layout_.partial().is_linear_partial()) {
        for (const double piece : pieces) size += std::abs(piece);
      }
      const double error = std::abs(got - wanted);
      return std::isfinite(error) && error <= rounding * size + slack_ + smallest_normal(DType::Float64);
    }
  }

  /// Whether a piece, or a product of some, overflows or underflows. That is rounding too: exp(900) * exp(-899) is e.
  bool leaves_range(double wanted, std::span<const double> pieces) const {
    const auto is_huge = [](double value) { return std::abs(value) > 0x1p200; };
    const auto is_extreme = [&](double value) { return is_huge(value) || (value != 0 && is_huge(1 / value)); };
    if (!std::isfinite(wanted)) return false;
    if (has_narrow_range(dtype_) && std::ranges::any_of(pieces, is_huge)) return true;
    if (!layout_.partial().is_partial(Reduction::Product) || pieces.empty()) return false;
    // A rank that overflows before it meets its zero gives NaN.
    const auto is_nan = [](double value) { return std::isnan(value); };
    return is_extreme(wanted) || std::ranges::any_of(pieces, is_extreme) ||
           (wanted == 0 && std::ranges::any_of(pieces, is_nan));
  }

  std::optional<Discrepancy> check_replica(int rank, const ElementLayout::Part& part) const {
    const T* const own = data(rank);
    const T* const first = data(part.replica);
    const int64_t count = own == first ? 0 : product(part.shape);
    for (int64_t i = 0; i < count; ++i) {
      if (own[i] == first[i] || is_near(own[i], first[i], {})) continue;
      return Discrepancy{Discrepancy::Kind::Replica, rank, layout_.position(part, i), own[i], first[i]};
    }
    return std::nullopt;
  }

  std::optional<Discrepancy> check_value(int rank, const ElementLayout::Part& part) const {
    std::array<const T*, limits::rule_ranks> sources;
    std::array<T, limits::rule_ranks> buffer;
    size_t members = 0;
    for (int member = rank; members == 0 || member != 0; member = layout_.parts()[member].next_piece) {
      sources[members++] = data(member);
    }
    const int64_t count = product(part.shape);
    const auto is_the_whole = [&](const T* source) { return source == whole_; };
    if (keeps_equal_pieces() && std::all_of(sources.begin(), sources.begin() + members, is_the_whole) &&
        !layout_.is_sharded()) {
      return std::nullopt;
    }
    const std::span<const T> pieces(buffer.data(), members);
    int64_t i = 0;
    while (!layout_.is_partial() && i < count && sources[0][i] == whole_[layout_.position(part, i)]) ++i;
    for (; i < count; ++i) {
      for (size_t member = 0; member < members; ++member) buffer[member] = sources[member][i];
      const T got = layout_.is_partial() ? reduce(pieces) : buffer[0];
      const int64_t position = layout_.position(part, i);
      if (got == whole_[position] || is_near(got, whole_[position], pieces)) continue;
      return Discrepancy{Discrepancy::Kind::Value, rank, position, got, whole_[position]};
    }
    return std::nullopt;
  }

  T reduce(std::span<const T> pieces) const {
    if constexpr (std::is_integral_v<T>) {
      return layout_.reduce(pieces, dtype_ == DType::Bool);
    } else {
      return layout_.reduce(pieces);
    }
  }

  const ElementLayout& layout_;
  const T* whole_;
  DType dtype_;
  RankResults ranks_;
  int output_;
  double slack_;
};

}  // namespace

Results RankResults::on(int rank) const {
  Results own = calls[calls.size() == 1 ? 0 : rank];
  for (Tensor& result : own) result = result.rows(rank);
  return own;
}

std::optional<Discrepancy> compare(const ElementLayout& layout, const Tensor& whole, DType dtype,
                                   const RankResults& ranks, int output, double slack) {
  for (int rank = 0; rank < ranks.count; ++rank) {
    const Tensor& local = ranks.block(rank, output);
    if (local.shape() != layout.parts()[rank].shape || local.dtype() != whole.dtype()) {
      return Discrepancy{Discrepancy::Kind::Shape, rank};
    }
  }
  if (is_floating(dtype)) return Comparison<double>(layout, whole, dtype, ranks, output, slack).run();
  return Comparison<int64_t>(layout, whole, dtype, ranks, output, slack).run();
}

}  // namespace shardsim::internal::rules
