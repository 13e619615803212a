#include "sim/judges/expected_outcome.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

/// A report spells a rule in one way, and a scenario may spell it in any.
bool is_place(const std::string& written, const std::string& reported) {
  try {
    return written == reported || to_string(parse_rule(written)) == reported;
  } catch (const Refusal&) {
    return false;
  }
}

void judge_failures(const ExpectedOutcome& expected, ScenarioResult& result) {
  std::string instead = "nothing failed";
  if (!result.failures.empty()) {
    const Failure& first = result.failures.front();
    if (std::ranges::count(expected.failure_kinds, first.kind) > 0 &&
        is_place(expected.failure_at.value_or(first.at), first.at)) {
      std::swap(result.failures, result.expected_failures);
      return;
    }
    instead = fmt::format("the first failure is {} at {}", name_of(first.kind), in_quotes(first.at));
  }
  if (std::ranges::count(result.warnings, WarningKind::WeakCheck, &Warning::kind) > 0) {
    instead += R"(
a weak check is a failure only with "strict": true)";
  }
  if (result.checks_not_run > 0) instead += "\nthe options of this run left out checks that might have found it";
  std::vector<std::string_view> kinds(expected.failure_kinds.size());
  std::ranges::transform(expected.failure_kinds, kinds.begin(), [](FailureKind kind) { return name_of(kind); });
  result.failures.push_back({FailureKind::Expectation, "expect_failure",
                             fmt::format("{}{} was expected, but {}", fmt::join(kinds, " or "),
                                         expected.failure_at ? " at " + in_quotes(*expected.failure_at) : "", instead),
                             expected.failure_source});
}

void fail_weak_checks(ScenarioResult& result) {
  const auto is_weak = [](const Warning& warning) { return warning.kind == WarningKind::WeakCheck; };
  for (const Warning& warning : result.warnings) {
    if (is_weak(warning))
      result.failures.push_back({FailureKind::WeakCheck, warning.at, warning.message, warning.source});
  }
  std::erase_if(result.warnings, is_weak);
}

}  // namespace

void judge_outcome(const ExpectedOutcome& expected, bool is_strict, ScenarioResult& result) {
  std::vector<WarningKind> missing = expected.warnings;
  std::erase_if(missing,
                [&](WarningKind kind) { return std::ranges::count(result.warnings, kind, &Warning::kind) > 0; });
  if (is_strict) fail_weak_checks(result);
  // Weak checks come after the other failures, which say more.
  std::ranges::stable_partition(result.failures, [](const Failure& one) { return one.kind != FailureKind::WeakCheck; });
  if (!expected.failure_kinds.empty()) judge_failures(expected, result);
  for (const WarningKind kind : missing) {
    result.failures.push_back({FailureKind::Expectation, "expect_warnings",
                               fmt::format("the warning {} was expected, but was not raised", name_of(kind)),
                               expected.warnings_source});
  }
}

}  // namespace shardsim::internal
