// The comparisons of a run on a Tracker.
#include <fmt/format.h>

#include <cmath>

#include "core/tensor/math.hpp"
#include "sim/judges/values/comparer.hpp"

namespace shardsim::internal {
namespace {

/// An error's square underflows below this, so smaller values carry none.
constexpr double smallest_tracked = 1e-150;

Tensor total_errors(const Tracked& a, const Tracked& b) {
  if (!a.errors.defined() || !b.errors.defined()) return a.errors.defined() ? a.errors : b.errors;
  return a.errors + b.errors;
}

double largest_error(const Tensor& errors) {
  return errors.defined() ? fold_dim(Fold::Max, reshape(errors, {errors.numel()}), 0).at(0).real() : 0;
}

/// Each value's size, less any offset that they all share. A lone value keeps its size.
Tensor sizes_less_offset(const Tensor& values) {
  const Tensor flat = reshape(values, {values.numel()});
  const double low = fold_dim(Fold::Min, flat, 0).at(0).real();
  const double high = fold_dim(Fold::Max, flat, 0).at(0).real();
  const double span = low < high ? high - low : HUGE_VAL;
  return combine(Fold::Min, abs(values), full({}, span, values.dtype(), values.device()));
}

/// Two formulas may be meant to agree only as far as float32 shows, as with and without a norm's epsilon.
bool may_be_meant(const Tensor& got, const Tensor& wanted, DType dtype, Tolerance tolerance) {
  const double relative = usual_tolerance(dtype == DType::Float64 ? dtype : DType::Float32).relative;
  const Tensor sizes = sizes_less_offset(cast(wanted, DType::Float64));
  tolerance.errors = total_errors({{}, tolerance.errors}, {{}, sizes * relative});
  tolerance.absolute += 8 * relative * typical_size(sizes);
  return !first_difference(got, wanted, tolerance);
}

std::string describe_in_float64(const Difference& difference) {
  return fmt::format("in float64, element {} is {} on one side and {} on the other", to_string(difference.element),
                     to_string(difference.got), to_string(difference.wanted));
}

}  // namespace

std::optional<Difference> Comparer::rule_in_float64(const Subject& subject, const Question& question) {
  if (question.basis == Basis::Recorded) return std::nullopt;
  Tracker& tracker = *hearing_.tracker;
  const DType dtype = question.got.value.dtype();
  const Tracked got = tracker.read(question.got.value);
  const Tracked wanted = tracker.read(question.wanted);
  const Tolerance tolerance{.absolute = smallest_tracked,
                            .errors = total_errors(got, wanted),
                            .merges_non_finite = question.merges_non_finite};
  std::optional<Difference> difference = first_difference(got.values, wanted.values, tolerance);
  if (difference && difference->allowed <= smallest_tracked) difference->allowed = 0;
  Ruling& ruling = rulings.by_subject[subject];
  if (!is_floating(dtype) && !is_floating(question.wanted.dtype())) {
    // Integers that agree as declared and differ only here have met a tie, so this confirms a failure and finds none.
    ruling.differs = ruling.differs || difference.has_value();
    return question.is_asked_only_in_float64 ? difference : std::nullopt;
  }
  ruling.reach = std::max(ruling.reach, largest_error(tolerance.errors) * tracker.coarseness());

  if (difference && question.basis == Basis::SameInputs && !question.is_asked_only_in_float64 &&
      may_be_meant(got.values, wanted.values, dtype, tolerance)) {
    ruling.weakness = describe_in_float64(*difference) + R"(
that is no rounding, but is too little to fail; if it is meant, state a "tolerance")";
    ruling.is_weak_for_certain = true;
    return std::nullopt;
  }
  if (difference) {
    ruling.differs = true;
    if (dtype != DType::Float64)
      remark_ = fmt::format("\nthese are the values in float64, as {} is too coarse to tell", name_of(dtype));
    return difference;
  }

  // A value that is truly zero is left as a trace of its terms, on both sides.
  const Tolerance close{.relative = 0.01, .absolute = 0x1p-30 * tracker.largest(), .merges_non_finite = true};
  if (const std::optional<Difference> apart = first_difference(got.values, wanted.values, close)) {
    ruling.weakness = describe_in_float64(*apart) +
                      "\nrounding could do that even there: the values lie at a jump or a pole, or are ill-conditioned";
  } else if (const Sight sight = sight_of(wanted.values, {}, 1); sight.is_blind()) {
    ruling.weakness = only_nans;
  }
  return std::nullopt;
}

void Comparer::rule_as_declared(const Subject& subject, const Question& question) {
  const Tracked got = hearing_.tracker->read(question.got.value);
  const Tracked wanted = hearing_.tracker->read(question.wanted);
  const DType dtype = question.got.value.dtype();
  Tolerance tolerance = usual_tolerance(coarser(dtype, question.wanted.dtype()));
  tolerance.errors = total_errors(got, wanted);
  Ruling& ruling = rulings.by_subject[subject];
  ruling.differs = ruling.differs || first_difference(got.values, wanted.values, tolerance).has_value();
  ruling.reach = std::max(ruling.reach, largest_error(tolerance.errors) + tolerance.absolute);
  // However much was allowed, values of which most agree within a twentieth are not off by a tenth.
  const Sight sight = sight_of(wanted.values, tolerance, 1);
  const std::optional<Difference> apart = first_difference(got.values, wanted.values, {.relative = 0.05});
  if (sight.is_blind() && apart && 2 * apart->count > sight.unseen) {
    ruling.weakness =
        fmt::format("the values differ, and rounding in {} could be as large as they are", name_of(dtype));
  }
}

}  // namespace shardsim::internal
