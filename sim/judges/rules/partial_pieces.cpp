#include "sim/judges/rules/partial_pieces.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "sim/judges/rules/dice.hpp"

namespace shardsim::internal::rules {
namespace {

/// Splits the elements of one tensor along one mesh dimension.
class Splitter {
 public:
  Splitter(const Placement& partial, DType dtype, const DrawnInput& input, Random& random)
      : partial_(partial), dtype_(dtype), extreme_(extreme_of(dtype)), landmarks_(input.landmarks), dice_(random) {
    const double scale = input.scale;
    // Pieces far larger than the value cancel, and cross the op's thresholds; small ones stay inside its domain.
    double reach = scale * random.pick(std::array{0x1p-4, 1.0, 1.0, 1.0, 2.0, 16.0});
    // Real pieces of a small integer wrap round, and are as large as they can be.
    if (is_small_integer(dtype) && scale > 0 && random.one_in(4)) reach = extreme_ - 1;
    steps_ = random.pick(std::array{1, 4, 32});
    step_ = is_floating(dtype) || scale == 0 ? reach / steps_ : std::ceil(reach / steps_);
    rotates_ = !random.one_in(4) && landmarks_.empty();
    if (dtype == DType::Bool && !partial.is_partial(Reduction::Masked)) {
      const bool is_or = partial.reduction == Reduction::Sum || partial.reduction == Reduction::Max;
      partial_.reduction = is_or ? Reduction::Max : Reduction::Min;
    }
    if (partial_.is_partial(Reduction::Sum) && random.one_in(8)) partial_.reduction = Reduction::Masked;
  }

  void split(const Numbers& values, std::span<Numbers> pieces) {
    const int count = static_cast<int>(pieces.size());
    for (Numbers& piece : pieces) piece.resize(values.size());
    std::array<double, limits::rule_ranks> room;
    const std::span parts(room.data(), count);
    const bool has_landmarks = !landmarks_.empty() && count > 1;
    const bool may_wrap = is_small_integer(dtype_);
    int owner = dice_.below(count);
    for (size_t element = 0; element < values.size(); ++element) {
      if (rotates_) owner = dice_.below(count);
      split_number(values[element], parts);
      if (has_landmarks) move_piece_to(landmarks_[element], values[element], parts);
      if (may_wrap) fit_to_dtype(parts);
      for (int i = 0, rank = owner; i < count; ++i, rank = rank + 1 < count ? rank + 1 : 0)
        pieces[rank][element] = parts[i];
    }
  }

 private:
  double offset() { return dice_.within(steps_) * step_; }
  bool is_ordinary(double value) const { return std::abs(value) < extreme_; }

  /// A sum or a product stays the same if its pieces wrap, and an extreme if they are clamped.
  void fit_to_dtype(std::span<double> parts) const {
    const bool is_extreme = partial_.is_partial(Reduction::Max) || partial_.is_partial(Reduction::Min);
    const DTypeFacts& facts = facts_of(dtype_);
    for (double& part : parts) {
      const int64_t whole = Scalar(part).integer();
      part = static_cast<double>(is_extreme ? std::clamp(whole, facts.lowest, facts.highest) : wrapped(whole, dtype_));
    }
  }

  void split_number(double value, std::span<double> parts) {
    double& first = parts.front() = value;
    const std::span<double> rest = parts.subspan(1);
    switch (partial_.reduction) {
      case Reduction::Masked:
        std::ranges::fill(rest, 0);
        return;
      case Reduction::Sum:
        for (double& part : rest) first -= part = is_ordinary(value) ? offset() : 0;
        return;
      case Reduction::Avg:
        for (double& part : rest) {
          const double shift = offset();
          part = value + shift;
          first -= shift;
        }
        return;
      case Reduction::Max:
      case Reduction::Min:
        for (double& part : rest) part = beyond(value, partial_.reduction == Reduction::Max ? -1 : 1);
        return;
      case Reduction::Product:
        for (double& part : rest) first /= part = factor_of(first);
        return;
      case Reduction::Norm:
        return split_norm(value, parts);
    }
  }

  /// Gives the second piece this value, if the whole can stay as it is.
  void move_piece_to(double landmark, double whole, std::span<double> parts) const {
    const Reduction reduction = partial_.reduction;
    if (reduction == Reduction::Sum || reduction == Reduction::Avg) {
      // Correcting the first piece would leave in it the rounding of a far larger one that is no longer there.
      const double share = reduction == Reduction::Avg ? whole : 0;
      parts[1] = landmark;
      parts[0] = whole;
      for (const double part : parts.subspan(1)) parts[0] -= part - share;
    } else if (reduction == (landmark < parts[0] ? Reduction::Max : Reduction::Min)) {
      parts[1] = landmark;
    }
  }

  /// A number that is `value`, or lies from it in `direction`.
  double beyond(double value, double direction) {
    if (!is_ordinary(value)) return value * direction > 0 ? value : offset();
    const double part = value + direction * dice_.below(steps_ + 1) * step_;
    return dtype_ == DType::Bool ? std::clamp(part, 0.0, 1.0) : part;
  }

  double factor_of(double value) {
    if (!is_ordinary(value) || std::abs(value) > 0x1p300 || (value != 0 && std::abs(value) < 0x1p-300)) return 1;
    const double factor = std::array{1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 4.0, 0.25}[dice_.below(8)];
    const bool divides = std::abs(factor) >= 1 && std::fmod(value, factor) == 0;
    return is_floating(dtype_) || divides ? factor : 1;
  }

  void split_norm(double value, std::span<double> parts) {
    const double order = partial_.order == 0 ? 1 : partial_.order;
    if (std::isinf(order)) {
      for (double& part : parts.subspan(1)) part = std::max(0.0, beyond(value, order > 0 ? -1 : 1));
      return;
    }
    for (double& part : parts) part = dice_.below(4) + (order < 0 || &part == parts.data() ? 1 : 0);
    const double total = std::accumulate(parts.begin(), parts.end(), 0.0);
    for (double& part : parts) part = part == 0 ? 0 : value * std::pow(part / total, 1 / order);
  }

  Placement partial_;
  DType dtype_;
  double extreme_;
  const Numbers& landmarks_;
  Dice dice_;
  int steps_;
  double step_;
  /// Whether each element has its own owner, or one rank owns them all.
  bool rotates_;
};

}  // namespace

Pieces split_input(const DrawnInput& input, DType dtype, const Dims& mesh, const Placements& placements,
                   Random& random) {
  Pieces pieces(1, input.values);
  for (int d = 0; d < mesh.size(); ++d) {
    if (!placements[d].is_partial()) continue;
    const auto is_negative = [](double value) { return value < 0; };
    if (placements[d].reduction == Reduction::Norm && std::ranges::any_of(input.values, is_negative)) return {};
    Splitter splitter(placements[d], dtype, input, random);
    Pieces finer(pieces.size() * mesh[d]);
    for (size_t i = 0; i < pieces.size(); ++i)
      splitter.split(pieces[i], std::span(finer).subspan(i * mesh[d], mesh[d]));
    pieces = std::move(finer);
  }
  return pieces;
}

}  // namespace shardsim::internal::rules
