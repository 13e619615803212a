#include "sim/judges/values/twin_check.hpp"

#include <fmt/format.h>

#include "sim/judges/values/assembly.hpp"

namespace shardsim::internal {
namespace {

/// Empty if they agree.
std::string difference_from_twin(Checker& checker, const Subject& subject, const Observed& seen, int rank,
                                 const Tensor& wanted) {
  const Whole got = seen.on(rank);
  if (!(got.value.shape() == wanted.shape())) {
    return fmt::format("its shape is {}, but {} on one rank", to_string(got.value.shape()), to_string(wanted.shape()));
  }
  const std::optional<Difference> difference = checker.comparer().compare(
      subject, {.basis = Basis::SameInputs, .got = got, .wanted = wanted, .is_asked_only_in_float64 = true});
  if (!difference) return "";
  const int holder = seen.value->is_placed() ? holder_of(seen.value->spec(), difference->element, rank) : rank;
  return fmt::format("element {} is {} (rank {}), but {} when the program runs on one rank\n{}{}",
                     to_string(difference->element), to_string(difference->got, got.value.dtype()), holder,
                     to_string(difference->wanted, got.value.dtype()), describe_extent(*difference),
                     checker.diagnosis(seen, rank, wanted));
}

}  // namespace

void check_against_twin(Checker& checker, Twin& twin, const StepTaken& taken, size_t position, const Value& value,
                        TwinRole role) {
  const bool expected = role == TwinRole::Expected;
  const bool is_needed = role != TwinRole::SecondOpinion;
  constexpr std::string_view alone = "this result of per-rank code is compared with nothing";
  constexpr std::string_view advice = R"(give it an "expect" with "equals" or "data")";
  const TwinResult& result = twin[taken];
  checker.observe(
      {value}, true, [=, &checker, &result](const std::vector<Observed>& seen, Checker::Place place, Ranks ranks) {
        Comparer& comparer = checker.comparer();
        const Subject subject{place, seen[0].value->name};
        const std::string_view start = expected ? R"("as_one_rank" was not checked)" : alone;
        if (!comparer.hearing().is_in_float64)
          return comparer.doubt(subject, is_needed ? Doubt::Need::Always : Doubt::Need::IfSmall, std::string(start));
        std::string& weakness = comparer.rulings.by_subject[subject].weakness;
        comparer.rulings.by_subject[subject].is_weak_for_certain = !is_needed;
        if (position >= result.values.size()) {
          if (!is_needed) return;
          weakness = fmt::format("{}, and the program cannot run on one rank\n{}\n{}", start, result.obstacle, advice);
          return;
        }
        const Partition* classes = checker.world().overlap(ranks, seen[0].classes());
        if (classes->count() == 0) weakness = fmt::format("{}, and only part of its mesh has it\n{}", start, advice);
        for (const int rank : classes->first_rank) {
          const std::string difference = difference_from_twin(checker, subject, seen[0], rank, result.values[position]);
          if (difference.empty()) continue;
          if (expected) return checker.log().fail(place, FailureKind::Expectation, difference, false, subject.at);
          weakness = fmt::format("{}, and one rank gives another\n{}\nif that is meant, {}", alone, difference, advice);
          return;
        }
      });
}

}  // namespace shardsim::internal
