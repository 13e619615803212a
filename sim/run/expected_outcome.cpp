#include "sim/run/expected_outcome.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/text.hpp"
#include "core/layout/placement.hpp"

namespace shardsim::internal {
namespace {

std::vector<std::string> read_kinds(const Node& node, std::string_view what, const std::vector<std::string>& known) {
  std::vector<std::string> kinds;
  for (const Node& item : node.items()) {
    if (std::ranges::count(known, item.as_string()) == 0) item.fail(unknown_name(what, item.as_string(), known));
    kinds.push_back(item.as_string());
  }
  return kinds;
}

/// A report spells a rule in one way, and a scenario may spell it in any.
bool is_place(const std::string& written, const std::string& reported) {
  try {
    return written == reported || to_string(parse_rule(written)) == reported;
  } catch (const Refusal&) {
    return false;
  }
}

}  // namespace

ExpectedOutcome::ExpectedOutcome(const Node& scenario) {
  if (const auto failure = scenario.find("expect_failure")) {
    failure->allow_keys({"kind", "at"});
    failure_ = {read_kinds(failure->at("kind"), "failure kind",
                           {"invalid_rule", "missing_rule", "value_mismatch", "replica_mismatch", "shape_mismatch",
                            "gradient_mismatch", "collective_mismatch", "deadlock", "expectation"}),
                {failure->file(), failure->line()}};
    if (failure_.names.empty()) failure->at("kind").fail("expected at least one failure kind");
    if (const auto at = failure->find("at")) failure_at_ = at->as_string();
  }
  if (const auto warnings = scenario.find("expect_warnings")) {
    warnings_ = {read_kinds(*warnings, "warning kind",
                            {"names_differ", "order_changed", "not_checked", "assumed_even_split",
                             "gathered_then_sliced", "reduced_twice", "large_implicit_move"}),
                 {warnings->file(), warnings->line()}};
  }
}

void ExpectedOutcome::judge(ScenarioResult& result) const {
  if (!failure_.names.empty()) judge_failures(result);
  for (const std::string& kind : warnings_.names) {
    if (std::ranges::count(result.warnings, kind, &Warning::kind) > 0) continue;
    result.failures.push_back({"expectation", "expect_warnings",
                               fmt::format("the warning {} was expected, but was not raised", kind), warnings_.source});
  }
}

void ExpectedOutcome::judge_failures(ScenarioResult& result) const {
  std::string instead = "nothing failed";
  if (!result.failures.empty()) {
    const Failure& first = result.failures.front();
    if (std::ranges::count(failure_.names, first.kind) > 0 && is_place(failure_at_.value_or(first.at), first.at)) {
      std::swap(result.failures, result.expected_failures);
      return;
    }
    instead = fmt::format("the first failure is {} at {}", first.kind, in_quotes(first.at));
  }
  if (result.checks_not_run > 0) instead += "\nthe options of this run left out checks that might have found it";
  result.failures.push_back({"expectation", "expect_failure",
                             fmt::format("{}{} was expected, but {}", fmt::join(failure_.names, " or "),
                                         failure_at_ ? " at " + in_quotes(*failure_at_) : "", instead),
                             failure_.source});
}

}  // namespace shardsim::internal
