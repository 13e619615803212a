#include "sim/judges/rules/values.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

namespace shardsim::internal::rules {
namespace {

/// Small random numbers, four to a draw.
class Dice {
 public:
  explicit Dice(Random& random) : random_(random) {}

  /// In [0, bound), for a bound of at most 2^16.
  [[gnu::always_inline]] int below(int bound) {
    if (left_ == 0) {
      bits_ = random_.bits();
      left_ = 4;
    }
    const uint64_t draw = bits_ & 0xFFFFU;
    bits_ >>= 16U;
    --left_;
    return static_cast<int>(draw * bound >> 16U);
  }
  int within(int reach) { return below(2 * reach + 1) - reach; }
  bool one_in(int count) { return below(count) == 0; }

 private:
  Random& random_;
  uint64_t bits_ = 0;
  int left_ = 0;
};

/// The size of a dtype's special values. Tensors saturate it to their largest integer.
double extreme_of(DType dtype) {
  if (is_floating(dtype)) return std::numeric_limits<double>::infinity();
  return static_cast<double>(facts_of(dtype).highest) + 1;
}

double power_near(double value) { return value == 0 ? 1 : std::exp2(std::ilogb(value)); }

/// How the elements of one input are drawn: as `centre` plus up to `steps` steps of `scale / steps`.
struct Style {
  enum class Sign : uint8_t { Mixed, Positive, Negative };
  enum class Texture : uint8_t { Plain, Sparse, Constant, ManyScales, OftenCentre };

  Sign sign = Sign::Mixed;
  Texture texture = Texture::Plain;
  double centre = 0;
  double scale = 4;
  int steps = 256;
};

/// One of the op's scalars. They act on each other (softplus bends at threshold / beta), so it may be made from two.
double pick_anchor(const TrialOp& trial_op, Random& random) {
  const double first = random.pick(trial_op.scalars());
  if (random.one_in(5)) return -first;
  if (trial_op.scalars().size() == 1 || random.one_in(2)) return first;
  const double second = random.pick(trial_op.scalars());
  const double mixed = random.pick(std::array{first * second, first / second, first + second, first - second});
  return std::isfinite(mixed) ? mixed : first;
}

Style pick_style(const TrialOp& trial_op, int attempt, Random& random) {
  using Sign = Style::Sign;
  using Texture = Style::Texture;
  Style style;
  style.sign = random.pick(std::array{Sign::Mixed, Sign::Mixed, Sign::Mixed, Sign::Positive, Sign::Negative});
  if (attempt % 2 == 1) style.sign = Sign::Positive;
  style.steps = random.pick(std::array{2, 4, 16, 256, 256});
  style.scale = random.pick(std::array{0x1p-8, 0.25, 1.0, 2.0, 4.0, 4.0, 4.0, 16.0, 128.0, 4096.0});
  if (attempt >= 3) style.scale = random.pick(std::array{0.5, 1.0, 4.0});
  if (attempt == 0) {
    style.texture = random.pick(std::array{Texture::Plain, Texture::Plain, Texture::Plain, Texture::Plain,
                                           Texture::Sparse, Texture::Constant, Texture::ManyScales});
  }
  if (!trial_op.scalars().empty() && random.one_in(2)) {
    const double anchor = pick_anchor(trial_op, random);
    if (std::abs(anchor) > 0x1p200 || random.one_in(4)) {
      style.scale = std::clamp(4 * power_near(anchor), 0x1p-200, 0x1p200);
    } else {
      style.centre = anchor;
      style.scale = random.pick(std::array{std::max(power_near(anchor), 0x1p-200), 1.0, 0x1p-4});
      style.steps = std::min(style.steps, 16);
      if (attempt == 0 && random.one_in(2)) style.texture = Texture::OftenCentre;
    }
  }
  return style;
}

DrawnInput draw_free(int64_t count, DType dtype, Style style, Random& random) {
  using Texture = Style::Texture;
  if (!is_floating(dtype)) {
    // Well inside the dtype's range, so that sums of a few do not wrap.
    const double most = std::min(extreme_of(dtype) / 128, 0x1p40);
    style.centre = std::clamp(std::round(style.centre), -most, most);
    style.scale = std::clamp(style.scale, 2.0, most);
    style.steps = static_cast<int>(std::min<double>(style.steps, style.scale));
  }
  Dice dice(random);
  const double step = style.scale / style.steps;
  Numbers values(count);
  for (double& value : values) {
    const int steps = style.sign == Style::Sign::Mixed ? dice.within(style.steps) : 1 + dice.below(style.steps);
    double offset = (style.sign == Style::Sign::Negative ? -steps : steps) * step;
    if (style.texture == Texture::ManyScales) offset *= 1U << static_cast<unsigned>(dice.below(8));
    if (style.texture == Texture::OftenCentre && dice.one_in(2)) offset = 0;
    value = style.texture == Texture::Sparse && dice.one_in(2) ? 0 : style.centre + offset;
  }
  if (style.texture == Texture::Constant && count > 0) std::ranges::fill(values, double{values.front()});
  return {std::move(values), style.scale};
}

DrawnInput draw_in_range(int64_t count, DType dtype, int64_t low, int64_t high, const TrialOp& trial_op,
                         Random& random) {
  const double step = is_floating(dtype) && !random.one_in(4) ? 0x1p-6 : 1;
  const auto any = [&] {
    return static_cast<double>(low) +
           step * static_cast<double>(random.below(static_cast<int64_t>(static_cast<double>(high - low) / step)));
  };
  double favourite = random.pick(std::array{static_cast<double>(low), static_cast<double>(high) - step, any()});
  if (!trial_op.scalars().empty() && random.one_in(2)) {
    const double anchor = pick_anchor(trial_op, random);
    const bool fits = anchor >= static_cast<double>(low) && anchor < static_cast<double>(high);
    if (fits) favourite = is_floating(dtype) ? anchor : std::floor(anchor);
  }
  const int64_t quarters = random.pick(std::array{0, 0, 0, 1, 2, 4});
  Numbers values(count);
  for (double& value : values) value = random.below(4) < quarters ? favourite : any();
  return {std::move(values), 2};
}

DrawnInput draw_bools(int64_t count, Random& random) {
  const int eighths = random.pick(std::array{0, 1, 4, 4, 4, 7, 8});
  Dice dice(random);
  Numbers values(count);
  for (double& value : values) value = dice.below(8) < eighths ? 1 : 0;
  if (eighths % 8 == 0 && count > 0 && random.one_in(2)) values[random.below(count)] = eighths == 0 ? 1 : 0;
  return {std::move(values), 1};
}

/// Makes all elements alike but one, which is all that `any` or `argmax` may turn on in a large tensor.
void leave_one(Numbers& values, double others, Random& random) {
  const int64_t kept = random.below(std::ssize(values));
  const double value = values[kept];
  std::ranges::fill(values, others);
  values[kept] = value;
}

void plant(Numbers& values, DType dtype, Special special, Random& random) {
  const double largest = extreme_of(dtype);
  const int64_t rarity = random.pick(std::array{2, 4, 16});
  for (double& value : values) {
    if (!random.one_in(rarity)) continue;
    value =
        special == Special::NaN ? std::numeric_limits<double>::quiet_NaN() : (random.one_in(2) ? largest : -largest);
  }
}

/// Splits the elements of one tensor along one mesh dimension.
class Splitter {
 public:
  Splitter(const Placement& partial, DType dtype, double scale, Random& random)
      : partial_(partial), dtype_(dtype), extreme_(extreme_of(dtype)), dice_(random) {
    // Pieces far larger than the value cancel, and cross the op's thresholds; small ones stay inside its domain.
    const double reach = scale * random.pick(std::array{0x1p-4, 1.0, 1.0, 1.0, 2.0, 16.0});
    steps_ = random.pick(std::array{1, 4, 32});
    step_ = is_floating(dtype) || scale == 0 ? reach / steps_ : std::ceil(reach / steps_);
    rotates_ = !random.one_in(4);
    if (dtype == DType::Bool && !partial.is_partial(Reduction::Masked)) {
      const bool is_or = partial.reduction == Reduction::Sum || partial.reduction == Reduction::Max;
      partial_.reduction = is_or ? Reduction::Max : Reduction::Min;
    }
    if (partial_.is_partial(Reduction::Sum) && random.one_in(8)) partial_.reduction = Reduction::Masked;
  }

  void split(const Numbers& values, std::span<Numbers> pieces) {
    const int count = static_cast<int>(pieces.size());
    for (Numbers& piece : pieces) piece.resize(values.size());
    std::vector<double> parts(count);
    int owner = dice_.below(count);
    for (size_t element = 0; element < values.size(); ++element) {
      if (rotates_) owner = dice_.below(count);
      split_number(values[element], parts);
      for (int i = 0; i < count; ++i) pieces[i][element] = parts[i < owner ? i + count - owner : i - owner];
    }
  }

 private:
  double offset() { return dice_.within(steps_) * step_; }
  bool is_ordinary(double value) const { return std::abs(value) < extreme_; }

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
  Dice dice_;
  int steps_;
  double step_;
  /// Whether each element has its own owner, or one rank owns them all.
  bool rotates_;
};

}  // namespace

bool can_hold(const RuleInput& input, Special special) {
  if (special == Special::None || input.range || input.dtype == DType::Bool) return false;
  return is_floating(input.dtype) != (special == Special::ExtremeInteger);
}

std::vector<DrawnInput> draw_inputs(const RuleProblem& problem, const TrialOp& trial_op, const SizeCase& size_case,
                                    Special special, int attempt, Random& random) {
  const Style shared = pick_style(trial_op, attempt, random);
  const bool all_alike = random.one_in(2);
  // With nothing to round, the smallest added constant shows.
  const bool all_zero = attempt % 2 == 0 && random.one_in(12);
  std::vector<DrawnInput> drawn;
  drawn.reserve(problem.inputs.size());
  for (const RuleInput& input : problem.inputs) {
    const int64_t count = product(size_case.inputs[drawn.size()]);
    if (input.range) {
      drawn.push_back(draw_in_range(count, input.dtype, input.range->low.at(size_case.sizes),
                                    input.range->high.at(size_case.sizes), trial_op, random));
    } else if (input.dtype == DType::Bool) {
      drawn.push_back(draw_bools(count, random));
    } else if (all_zero) {
      drawn.push_back({Numbers(count), static_cast<double>(random.below(2))});
    } else {
      drawn.push_back(
          draw_free(count, input.dtype, all_alike ? shared : pick_style(trial_op, attempt, random), random));
    }
    if (Numbers& values = drawn.back().values; count > 0 && attempt == 0 && random.one_in(6)) {
      leave_one(values, input.range || random.one_in(2) ? values.front() : 0, random);
    }
    if (can_hold(input, special) && !random.one_in(3)) plant(drawn.back().values, input.dtype, special, random);
  }
  return drawn;
}

Pieces split_input(const DrawnInput& input, DType dtype, const Dims& mesh, const Placements& placements,
                   Random& random) {
  Pieces pieces{input.values};
  for (int d = 0; d < mesh.size(); ++d) {
    if (!placements[d].is_partial()) continue;
    const auto is_negative = [](double value) { return value < 0; };
    if (placements[d].reduction == Reduction::Norm && std::ranges::any_of(input.values, is_negative)) return {};
    Splitter splitter(placements[d], dtype, input.scale, random);
    Pieces finer(pieces.size() * mesh[d]);
    for (size_t i = 0; i < pieces.size(); ++i)
      splitter.split(pieces[i], std::span(finer).subspan(i * mesh[d], mesh[d]));
    pieces = std::move(finer);
  }
  return pieces;
}

}  // namespace shardsim::internal::rules
