// The comparisons of a run in the declared dtypes.
#include "sim/judges/values/comparer.hpp"

#include <fmt/format.h>

#include <cmath>

#include "sim/judges/values/rounding.hpp"

namespace shardsim::internal {
namespace {

using Need = Doubt::Need;

DType coarser_of(const Question& question) { return coarser(question.got.value.dtype(), question.wanted.dtype()); }

Tolerance own_rounding(const Question& question) {
  // One step of float8 is a tenth of the value, so none is allowed unless the errors of this very element explain it.
  const bool is_exact = is_float8(coarser_of(question)) && !question.got.spread.defined();
  Tolerance tolerance =
      is_exact ? Tolerance{} : rounding_tolerance(coarser_of(question), question.terms, question.got.spread);
  tolerance.merges_non_finite = question.merges_non_finite;
  return tolerance;
}

/// As if each element had terms of a typical size, besides its own.
Tolerance with_typical_terms(Tolerance tolerance, const Tensor& wanted) {
  tolerance.absolute += tolerance.relative * typical_size(wanted);
  return tolerance;
}

bool has_underflowed(const Question& question) {
  return 4 * sight_of(question.got.value, {}).seen < 3 * sight_of(question.wanted, {}).seen;
}

std::string describe_gap(const Difference& difference, DType dtype) {
  return fmt::format("element {} is {} on one side and {} on the other, which may or may not be rounding",
                     to_string(difference.element), to_string(difference.got, dtype),
                     to_string(difference.wanted, dtype));
}

}  // namespace

Tolerance usual_tolerance(DType dtype, const StatedTolerance& stated) {
  if (!is_floating(dtype)) return {};
  const FloatFormat& format = facts_of(dtype).format;
  return {stated.relative.value_or(format.usual_rtol), stated.absolute.value_or(format.usual_atol)};
}

std::optional<Difference> Comparer::compare(const Subject& subject, const Question& question) {
  remark_.clear();
  if (question.wanted.numel() == 0) return std::nullopt;
  if (hearing_.is_in_float64) return rule_in_float64(subject, question);
  if (hearing_.tracker != nullptr) {
    if (question.basis == Basis::Recorded) rule_as_declared(subject, question);
    return std::nullopt;
  }
  if (!is_floating(coarser_of(question))) {
    const std::optional<Difference> difference = first_difference(question.got.value, question.wanted, {});
    // Integers that come from floats, as an argmax does, can differ by the floats' rounding.
    const bool has_history = question.basis == Basis::Replicas || question.basis == Basis::SameInputs;
    return difference && has_history ? suspect(subject, question, *difference) : difference;
  }
  has_seen_half_ = has_seen_half_ || is_half(coarser_of(question));
  if (question.basis == Basis::OneStep) return compare_one_step(subject, question);
  return question.basis == Basis::Recorded ? compare_recorded(subject, question) : compare_histories(subject, question);
}

std::optional<Difference> Comparer::compare_one_step(const Subject& subject, const Question& question) {
  const Tensor& got = question.got.value;
  const Tensor& wanted = question.wanted;
  Tolerance tolerance = own_rounding(question);
  if (question.has_typical_terms) tolerance = with_typical_terms(tolerance, wanted);
  std::optional<Difference> difference = first_difference(got, wanted, tolerance);
  if (!difference) {
    note_pass(subject, question, sight_of(wanted, tolerance, 1), true);
    return std::nullopt;
  }
  const auto gross_difference = [&] {
    Tolerance loose = own_rounding(question);
    loose.relative = std::min(0.08, 4 * std::sqrt(epsilon(got.dtype())));
    return first_difference(got, wanted, with_typical_terms(loose, wanted));
  };
  if (const std::optional<Tensor> errors = question.errors()) {
    tolerance.errors = *errors;
    if (const auto unexplained = first_difference(got, wanted, tolerance))
      return suspect(subject, question, *unexplained);
    note_pass(subject, question, sight_of(wanted, tolerance), false);
    // Errors can be as large as a jump that lies within them, and a false claim can hide in that.
    difference = question.tests_claim ? gross_difference() : std::nullopt;
    if (!difference) return std::nullopt;
  } else if (const std::optional<Difference> gross = gross_difference()) {
    // With no memory to work out the errors, only a claim that is far off in many elements is taken for false.
    const Sight sight = sight_of(wanted, {});
    if (question.tests_claim && 4 * gross->count >= sight.seen) return suspect(subject, question, *gross);
    difference = gross;
  } else if (!question.tests_claim) {
    return std::nullopt;
  }
  doubt(subject, Need::Always, describe_gap(*difference, got.dtype()));
  return std::nullopt;
}

std::optional<Difference> Comparer::compare_histories(const Subject& subject, const Question& question) {
  const Tensor& got = question.got.value;
  const Tensor& wanted = question.wanted;
  Tolerance tolerance = own_rounding(question);
  const bool are_replicas = question.basis == Basis::Replicas;
  const Tolerance plain = are_replicas ? Tolerance{} : tolerance;
  const std::optional<Difference> difference = first_difference(got, wanted, plain);
  if (!difference) {
    note_pass(subject, question, sight_of(wanted, plain, 1), true);
    return std::nullopt;
  }
  if (!are_replicas) tolerance = usual_tolerance(coarser_of(question));
  if (const std::optional<Difference> gross = first_difference(got, wanted, with_typical_terms(tolerance, wanted)))
    return suspect(subject, question, *gross);
  doubt(subject, Need::Always, describe_gap(*difference, got.dtype()));
  return std::nullopt;
}

std::optional<Difference> Comparer::compare_recorded(const Subject& subject, const Question& question) {
  const Tensor& got = question.got.value;
  const Tensor& wanted = question.wanted;
  const Tolerance usual = usual_tolerance(coarser_of(question));
  if (const std::optional<Difference> difference = first_difference(got, wanted, usual))
    return suspect(subject, question, *difference);
  const Sight sight = sight_of(wanted, usual, 1);
  // A NaN that is written down is expected, and so is no blind spot.
  if (sight.seen > 0 || sight.unseen == 0) return std::nullopt;
  // Values that are too small for the usual tolerance have still been checked, if most agree closely.
  const std::optional<Difference> apart = first_difference(got, wanted, {std::max(0.01, usual.relative)});
  if (apart && 2 * apart->count > sight.unseen) {
    weaken(subject, fmt::format("the values are too small for the usual tolerance of {:g}: {}", usual.absolute,
                                describe_gap(*apart, got.dtype())));
  }
  return std::nullopt;
}

std::optional<Difference> Comparer::compare_within(const Subject& subject, const Tensor& got, const Tensor& wanted,
                                                   const Tolerance& tolerance) {
  remark_.clear();
  if (hearing_.tracker != nullptr) return std::nullopt;
  std::optional<Difference> difference = first_difference(got, wanted, tolerance);
  if (difference) return difference;
  if (const Sight sight = sight_of(wanted, tolerance, 1); sight.seen == 0 && sight.unseen > 0) {
    weaken(subject,
           fmt::format(R"(the "tolerance" (rtol {:g}, atol {:g}) would let values of about {:.2g} be off by a tenth)",
                       tolerance.relative, tolerance.absolute, typical_size(wanted)));
  }
  return std::nullopt;
}

void Comparer::note_pass(const Subject& subject, const Question& question, const Sight& sight, bool is_plain) {
  if (is_plain ? sight.is_blind() : sight.is_mostly_blind()) {
    return doubt(subject, Need::Always,
                 sight.seen + sight.unseen == 0
                     ? std::string(only_nans)
                     : fmt::format("rounding in {} could be as large as the values", name_of(coarser_of(question))));
  }
  if (!question.tests_claim) return;
  Doubt& doubt = doubts.by_subject[subject];
  doubt.need = std::max(doubt.need, has_seen_half_ || !is_plain ? Need::IfItFits : Need::IfSmall);
  doubt.is_plain_pass = doubt.is_plain_pass && is_plain;
}

std::optional<Difference> Comparer::suspect(const Subject& subject, const Question& question, Difference difference) {
  const bool is_recorded = question.basis == Basis::Recorded;
  const DType dtype = question.got.value.dtype();
  const Ruling* ruling = nullptr;
  if (hearing_.settlement != nullptr) {
    ruling = (is_recorded ? hearing_.settlement->as_declared : hearing_.settlement->in_float64).on(subject);
  }
  if (ruling == nullptr) {
    (is_recorded ? doubts.suspects_as_declared : doubts.suspects_in_float64) = true;
    if (!is_recorded && std::isinf(difference.got.real()) && difference.overflows)
      remark_ = fmt::format("\na piece overflowed {}", name_of(dtype));
    return difference;
  }
  if (ruling->differs) return difference;
  if (difference.overflows) {
    if (!is_recorded) remark_ = fmt::format("\na piece overflowed {}; in float64 the same steps agree", name_of(dtype));
    return difference;
  }
  if (!hearing_.is_simulated && (difference.largest_gap > ruling->reach || !is_floating(dtype))) {
    remark_ = "\non the host the same steps agree, so this backend's results are off by more than rounding";
    return difference;
  }
  if (!ruling->weakness.empty()) weaken(subject, ruling->weakness);
  if (question.basis == Basis::OneStep && has_underflowed(question)) {
    weaken(subject,
           "this agrees only in float64: as declared, over a quarter of its values have underflowed to 0\n"
           "scale them up, or keep them in a wider dtype");
  }
  return std::nullopt;
}

void Comparer::doubt(const Subject& subject, Need need, std::string reason) {
  Doubt& doubt = doubts.by_subject[subject];
  if (need > doubt.need) doubt = {need, false, std::move(reason)};
}

void Comparer::weaken(const Subject& subject, const std::string& reason) { weak_.try_emplace(subject, reason); }

void Comparer::conclude(FindingsLog::Place place, FindingsLog& log) {
  if (hearing_.tracker != nullptr) rulings.visited.insert(place);
  if (hearing_.settlement == nullptr) return;
  const auto [first, last] = hearing_.settlement->in_float64.failures.equal_range(place);
  for (auto found = first; found != last; ++found) log.fail_unless_known(place, found->second);
}

void Comparer::warn_of_weak_checks(const Settlement& settlement, std::string_view unsettled, FindingsLog& log) {
  for (const auto& [subject, doubt] : std::exchange(doubts, {}).by_subject) {
    const Ruling* ruling = settlement.in_float64.on(subject);
    if (ruling == nullptr && doubt.need == Need::Always)
      weaken(subject, fmt::format("{}\n{}", doubt.reason, unsettled));
    if (ruling == nullptr || ruling->weakness.empty()) continue;
    if (!doubt.is_plain_pass || ruling->is_weak_for_certain) weaken(subject, ruling->weakness);
  }
  bool has_met_nans = false;
  for (const auto& [subject, reason] : std::exchange(weak_, {})) {
    // A NaN spreads to every later step, and only the first tells where it came from.
    if (reason.starts_with(only_nans) && std::exchange(has_met_nans, true)) continue;
    log.warn_of_weak_check(subject.place, reason, subject.at);
  }
}

}  // namespace shardsim::internal
