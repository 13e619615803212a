#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "tests/support/scenario.hpp"

namespace shardsim::internal {

/// A program on one mesh dimension, "p". Its text has single quotes in place of double ones.
inline ScenarioResult run_on_line(int ranks, std::string_view tensors, std::string_view steps,
                                  const RunSettings& settings = {}, std::string_view more = "") {
  std::string text = fmt::format("{{'mesh': {{'shape': [{}], 'names': ['p']}}, {} 'tensors': {{{}}}, 'steps': [{}]}}",
                                 ranks, more, tensors, steps);
  std::ranges::replace(text, '\'', '"');
  return run_text(std::move(text), settings);
}

/// The first failure, or else the first warning, or else "clean".
inline std::string first_finding(const ScenarioResult& result) {
  if (!result.passed()) return first_failure(result);
  if (result.warnings.empty()) return "clean";
  return fmt::format("{} {}", name_of(result.warnings[0].kind), result.warnings[0].message);
}

inline int64_t calls_named(const ScenarioResult& result, std::string_view collective) {
  int64_t calls = 0;
  for (const Traffic& traffic : result.traffic) calls += traffic.collective == collective ? traffic.calls : 0;
  return calls;
}

}  // namespace shardsim::internal
