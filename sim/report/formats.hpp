#pragma once

#include <string>
#include <vector>

#include "sim/report/result.hpp"

namespace shardsim::internal {

struct TextStyle {
  bool colour = false;
  /// What a command needs, besides the file and the name, to run a scenario in the same way: " --seed 3".
  std::string rerun_flags;
};

/// Each scenario, then the summary. Input errors are counted but not shown: they go to standard error.
std::string text_report(const Report& report, const TextStyle& style);
/// The failed scenarios with a command to rerun each, then the totals.
std::string text_summary(const Report& report, const TextStyle& style);
/// One line for each verdict, under its call.
std::string text_verdicts(const std::vector<RuleVerdict>& verdicts);

std::string json_report(const Report& report);
/// A suite for each file, and a case for each scenario and each input error.
std::string junit_report(const Report& report);

}  // namespace shardsim::internal
