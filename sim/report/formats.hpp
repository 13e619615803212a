#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "sim/model/results.hpp"

namespace shardsim::internal {

struct BlockMap;

struct TextStyle {
  bool colour = false;
  /// What a command needs, besides the file and the name, to run a scenario in the same way: " --seed 3".
  std::string rerun_flags;
  /// Scenarios that were given as text have no file that a command could rerun.
  bool has_files = true;
  bool shows_proofs = false;
};

/// Each scenario, then the summary. Input errors are counted but not shown: they go to standard error.
std::string text_report(const Report& report, const TextStyle& style);
/// The failed scenarios with a command to rerun each, then the totals.
std::string text_summary(const Report& report, const TextStyle& style);
/// One line for each verdict, under its call.
std::string text_verdicts(const std::vector<RuleVerdict>& verdicts, bool shows_proofs = false);
/// "(3 steps, 2 value checks)"; empty if nothing was.
std::string describe_checked(const ScenarioResult& result, const TextStyle& style);
/// What a launched script's run compared, and how: a line for each fact, after `margin`.
std::string describe_training(const ScenarioResult& result, std::string_view margin);
std::string text_picture(std::string_view caption, const BlockMap& map, const TextStyle& style);

/// A scenario, as JSON on one line, that fails when it is run. Like a trial, it computes in float64.
std::string counterexample_text(const RuleVerdict& verdict);

std::string json_report(const Report& report);
/// A suite for each file, and a case for each scenario and each input error.
std::string junit_report(const Report& report);
/// One page that needs no other file. It draws what a run with `pictures` has kept.
std::string html_report(const Report& report);
/// Workflow commands of GitHub Actions. Files are named from `checkout`, unless that is empty.
std::string github_annotations(const Report& report, const std::filesystem::path& checkout);

}  // namespace shardsim::internal
