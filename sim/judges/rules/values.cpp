#include "sim/judges/rules/values.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "sim/judges/rules/dice.hpp"

namespace shardsim::internal::rules {
namespace {

/// How the elements of one input are drawn: as `centre` plus up to `steps` steps of `scale / steps`.
struct Style {
  enum class Sign : uint8_t { Mixed, Positive, Negative };
  enum class Texture : uint8_t { Plain, Sparse, Constant, ManyScales, OftenCentre, Fine };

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
  // A kernel that rounds its operands would lose the exactness that its verdicts rest on.
  if (style.texture == Texture::Plain && !trial_op.is_narrow() && random.one_in(4)) style.texture = Texture::Fine;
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
    const double most = tame_integer(dtype);
    style.centre = std::clamp(std::round(style.centre), -most, most);
    style.scale = std::clamp(style.scale, 2.0, most);
    style.steps = static_cast<int>(std::min<double>(style.steps, style.scale));
  }
  Dice dice(random);
  const double step = style.scale / style.steps;
  Numbers values(count);
  for (double& value : values) {
    const int steps = style.sign == Style::Sign::Mixed ? dice.within(style.steps) : 1 + dice.below(style.steps);
    const bool is_fine = style.texture == Texture::Fine && is_floating(dtype);
    const double fraction = is_fine ? static_cast<double>(random.bits() >> 32U) * 0x1p-32 : 0;
    double offset = (style.sign == Style::Sign::Negative ? fraction - steps : steps - fraction) * step;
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

/// Classes that the op may have, some of which are to be ignored. It refuses nearly all other integers.
DrawnInput draw_labels(int64_t count, const TrialOp& trial_op, const SizeCase& size_case, Random& random) {
  const Dims& shape = size_case.inputs[random.below(std::ssize(size_case.inputs))];
  const int64_t classes = shape.empty() ? 1 : std::max<int64_t>(1, shape[static_cast<int>(random.below(shape.size()))]);
  const double ignored = random.pick(trial_op.ignored_labels());
  const int64_t quarters = random.pick(std::array{0, 1, 1, 2});
  Numbers values(count);
  for (double& value : values)
    value = random.below(4) < quarters ? ignored : static_cast<double>(random.below(classes));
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

void fit_small_integers(Numbers& values, DType dtype) {
  const auto lowest = static_cast<double>(facts_of(dtype).lowest);
  const auto highest = static_cast<double>(facts_of(dtype).highest);
  for (double& value : values) {
    // Mirrored, so that half of an unsigned tensor is not zero.
    if (lowest == 0 && -value <= highest) value = std::abs(value);
    value = std::clamp(value, lowest, highest);
  }
}

}  // namespace

double extreme_of(DType dtype) {
  if (is_floating(dtype)) return std::numeric_limits<double>::infinity();
  return static_cast<double>(facts_of(dtype).highest) + 1;
}

double power_near(double value) { return value == 0 ? 1 : std::exp2(std::ilogb(value)); }

double tame_integer(DType dtype) { return std::clamp(extreme_of(dtype) / 128, 32.0, 0x1p40); }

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
    } else if (input.dtype == DType::Int64 && !trial_op.ignored_labels().empty() && attempt % 3 != 2) {
      drawn.push_back(draw_labels(count, trial_op, size_case, random));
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
    if (is_small_integer(input.dtype)) fit_small_integers(drawn.back().values, input.dtype);
  }
  return drawn;
}

}  // namespace shardsim::internal::rules
