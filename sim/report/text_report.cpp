#include <fmt/ranges.h>

#include <algorithm>

#include "core/base/text.hpp"
#include "sim/report/escape.hpp"
#include "sim/report/formats.hpp"

namespace shardsim::internal {
namespace {

constexpr std::string_view indent = "      ";
constexpr size_t most_listed = 20;

enum class Colour : uint8_t { Red = 31, Green = 32, Yellow = 33 };

std::string painted(std::string_view text, Colour colour, const TextStyle& style) {
  return style.colour ? fmt::format("\x1b[1;{}m{}\x1b[0m", static_cast<int>(colour), text) : std::string(text);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string place(const SourceLine& source) {
  return source.line == 0 ? "" : fmt::format("  {}:{}", printable(source.file), source.line);
}

/// The first few of `items`, and a count of the rest.
template <class Item, class Describe>
std::string listed(const std::vector<Item>& items, std::string_view noun, const Describe& describe) {
  std::string text;
  for (size_t i = 0; i < std::min(items.size(), most_listed); ++i) text += describe(items[i]);
  if (items.size() <= most_listed) return text;
  return text + fmt::format("{}and {}; --format json lists all\n", indent,
                            counted(static_cast<int64_t>(items.size() - most_listed), fmt::format("more {}", noun)));
}

std::string describe_finding(std::string_view title, std::string_view message, const SourceLine& source) {
  const size_t headline_end = std::min(message.find('\n'), message.size());
  return fmt::format("{}{}  {}{}{}\n", indent, title, printable(message.substr(0, headline_end)), place(source),
                     printable_lines(message.substr(headline_end), fmt::format("{}  ", indent)));
}

std::string describe_traffic(const std::vector<Traffic>& traffic) {
  std::vector<std::string> parts;
  parts.reserve(traffic.size());
  for (const Traffic& entry : traffic) {
    parts.push_back(fmt::format("{} x{} on {} ({})", entry.collective, entry.calls, printable(entry.mesh_dim),
                                describe_bytes(entry.bytes)));
    if (entry.estimated_seconds) parts.back() += fmt::format(" in an estimated {:.3g} s", *entry.estimated_seconds);
  }
  return parts.empty() ? "" : fmt::format("{}traffic: {}\n", indent, fmt::join(parts, ", "));
}

std::string describe_peak(const RankMemory& memory) {
  std::string text = fmt::format("{}memory: peak {}, parameters {}, on {}\n", indent, describe_bytes(memory.peak_bytes),
                                 describe_bytes(memory.parameter_bytes), describe_ranks(memory.ranks));
  std::vector<std::string> parts;
  for (size_t use = 0; use < memory_use_names.size(); ++use) {
    if (const double bytes = memory.at_peak[use]; bytes > 0)
      parts.push_back(fmt::format("{} {}", replaced(memory_use_names[use], "_", " "), describe_bytes(bytes)));
  }
  if (!parts.empty()) text += fmt::format("{}  at the peak: {}\n", indent, fmt::join(parts, ", "));
  return text;
}

/// Ranks that hold the same share an entry, though their traffic may differ.
std::string describe_memory(const std::vector<RankMemory>& memory) {
  constexpr size_t most_shown = 6;
  std::vector<RankMemory> shown;
  bool shows_all = true;
  for (const RankMemory& own : memory) {
    const auto alike = std::ranges::find_if(shown, [&](const RankMemory& other) {
      return other.at_peak == own.at_peak && other.parameter_bytes == own.parameter_bytes;
    });
    if (alike != shown.end()) {
      alike->ranks.insert(alike->ranks.end(), own.ranks.begin(), own.ranks.end());
    } else if (shown.size() < most_shown) {
      shown.push_back(own);
    } else {
      shows_all = false;
    }
  }
  std::string text;
  for (const RankMemory& own : shown) text += describe_peak(own);
  return shows_all ? text : fmt::format("{}{}memory: no more than that on the other ranks\n", text, indent);
}

/// Those that tell the user something that neither the file nor a failure does.
std::vector<RuleVerdict> notable_verdicts(const ScenarioResult& result, bool shows_proofs) {
  std::vector<RuleVerdict> notable;
  for (const RuleVerdict& verdict : result.rules) {
    const bool is_news = verdict.discovered || verdict.counterexample || (shows_proofs && verdict.verdict != "invalid");
    if (!verdict.broken_by.empty() || (is_news && !verdict.is_blamed)) notable.push_back(verdict);
  }
  return notable;
}

std::string describe_verdicts(const std::vector<RuleVerdict>& verdicts, std::string_view margin, bool shows_proofs) {
  size_t width = 0;
  for (const RuleVerdict& verdict : verdicts) width = std::max(width, verdict.rule.size());
  std::string text;
  std::string_view call;
  for (const RuleVerdict& verdict : verdicts) {
    if (verdict.call != call) text += fmt::format("{}{}\n", margin, printable(verdict.call));
    call = verdict.call;
    const std::string_view basis = !verdict.proof.empty()             ? ", proved"
                                   : verdict.unproved_because.empty() ? ""
                                                                      : ", only tested";
    text += fmt::format("{}  {:{}}  {:8}  {}{}", margin, verdict.rule, width, verdict.verdict,
                        counted(verdict.trials, "trial"), basis);
    if (!verdict.broken_by.empty()) text += fmt::format("; broken by {}", fmt::join(verdict.broken_by, ", "));
    const std::string& words = shows_proofs && !verdict.proof.empty() ? verdict.proof : verdict.unproved_because;
    if (!words.empty()) text += printable_lines("\n" + words, fmt::format("{}    ", margin));
    if (verdict.counterexample) {
      text += fmt::format("\n{}    counterexample: {}", margin, printable(counterexample_text(verdict)));
    }
    text += '\n';
  }
  return text;
}

std::string describe_scenario(const ScenarioResult& result, const TextStyle& style) {
  const std::string checked = describe_checked(result, style);
  std::string text = fmt::format(
      "{}  {}{}\n", result.passed() ? painted("PASS", Colour::Green, style) : painted("FAIL", Colour::Red, style),
      printable(result.name), checked.empty() ? "" : "  " + checked);
  if (!result.expected_failures.empty()) {
    const Failure& first = result.expected_failures.front();
    text += fmt::format("{}fails as expected: {} at {}\n", indent, name_of(first.kind), printable(first.at));
  }
  text += listed(result.failures, "failure", [&](const Failure& failure) {
    return describe_finding(painted(name_of(failure.kind), Colour::Red, style), failure.message, failure.source);
  });
  text += listed(result.warnings, "warning", [&](const Warning& warning) {
    return describe_finding(painted(fmt::format("warning {}", name_of(warning.kind)), Colour::Yellow, style),
                            warning.message, warning.source);
  });
  return text + describe_verdicts(notable_verdicts(result, style.shows_proofs), indent, style.shows_proofs) +
         describe_training(result, indent) + describe_traffic(result.traffic) + describe_memory(result.memory);
}

std::string rerun_command(const ScenarioResult& result, const TextStyle& style) {
  const std::string& file = result.source.file;
  return fmt::format("shardsim run {} --filter {}{}", file == standard_input_name ? "-" : shell_path(file),
                     shell_word(result.name), style.rerun_flags);
}

}  // namespace

std::string describe_checked(const ScenarioResult& result, const TextStyle& style) {
  std::vector<std::string> parts;
  if (result.checked_groups) parts.emplace_back("mesh groups");
  if (!result.rules.empty()) {
    int64_t trials = 0;
    int64_t proved = 0;
    int64_t tested = 0;
    for (const RuleVerdict& verdict : result.rules) {
      trials += verdict.trials;
      // A refuted claim may be proved under a stronger condition than was claimed.
      proved += verdict.proof.empty() || verdict.is_blamed ? 0 : 1;
      tested += verdict.unproved_because.empty() ? 0 : 1;
    }
    parts.push_back(fmt::format("{} in {}", counted(std::ssize(result.rules), "rule"), counted(trials, "trial")));
    if (proved > 0) parts.push_back(fmt::format("{} proved", proved));
    if (tested > 0) parts.push_back(fmt::format("{} only tested", tested));
  }
  if (!result.moves.empty()) parts.push_back(counted(std::ssize(result.moves), "redistribution"));
  if (result.training) parts.push_back(counted(result.training->ranks, "rank"));
  if (result.steps > 0) parts.push_back(counted(result.steps, "step"));
  if (const ForcedRuleCounts& forced = result.forced_rules; forced.total() > 0) {
    parts.push_back(fmt::format("{}: {} proved, {} tested and {} neither", counted(forced.total(), "forced rule"),
                                forced.proved, forced.tested, forced.unchecked));
  }
  if (result.checks > 0) parts.push_back(counted(result.checks, "value check"));
  if (result.checks_not_run > 0) {
    parts.push_back(painted(counted(result.checks_not_run, "value check") + " NOT run", Colour::Yellow, style));
  }
  if (!result.warnings.empty()) {
    parts.push_back(painted(counted(std::ssize(result.warnings), "warning"), Colour::Yellow, style));
  }
  return parts.empty() ? "" : fmt::format("({})", fmt::join(parts, ", "));
}

std::string describe_training(const ScenarioResult& result, std::string_view margin) {
  if (!result.training) return "";
  const TrainingSummary& training = *result.training;
  std::string text;
  const auto add_line = [&](std::string_view title, const std::string& line) {
    text += fmt::format("{}{}: {}\n", margin, title, printable(line));
  };
  const std::string count =
      fmt::format("{} of {}", training.parameters_compared, counted(training.parameters, "parameter"));
  if (result.passed() && training.gradient_error >= 0) {
    add_line("compared", fmt::format("{} with one process; gradients agree within {:.1g}, and weights within {:.1g}",
                                     count, training.gradient_error, training.weight_error));
  } else if (result.passed() && training.parameters > 0) {
    add_line("compared", count + " with their replicas");
  }
  for (const std::string& line : training.not_compared) add_line("not compared", line);
  if (!training.mapped.empty()) add_line("mapped to CPUs", fmt::to_string(fmt::join(training.mapped, ", ")));
  for (const std::string& line : training.notes) add_line("note", line);
  return text;
}

std::string text_verdicts(const std::vector<RuleVerdict>& verdicts, bool shows_proofs) {
  return describe_verdicts(verdicts, "", shows_proofs);
}

std::string text_summary(const Report& report, const TextStyle& style) {
  std::vector<const ScenarioResult*> failed;
  int64_t warnings = 0;
  int64_t not_run = 0;
  for (const ScenarioResult& result : report.scenarios) {
    if (!result.passed()) failed.push_back(&result);
    warnings += std::ssize(result.warnings);
    not_run += result.checks_not_run;
  }
  const std::string failures = listed(failed, "failed scenario", [&](const ScenarioResult* result) {
    const Failure& first = result->failures.front();
    return fmt::format("{}  {}: {} at {}{}\n{}", painted("FAIL", Colour::Red, style), printable(result->name),
                       name_of(first.kind), printable(first.at), place(first.source),
                       style.has_files ? fmt::format("{}{}\n", indent, rerun_command(*result, style)) : "");
  });

  std::vector<std::string> totals;
  if (!failed.empty()) totals.push_back(painted(fmt::format("{} failed", failed.size()), Colour::Red, style));
  if (!report.errors.empty()) {
    totals.push_back(painted(counted(std::ssize(report.errors), "input error"), Colour::Red, style));
  }
  const std::string passed = fmt::format("{} passed", report.scenarios.size() - failed.size());
  totals.push_back(report.passed() ? painted(passed, Colour::Green, style) : passed);
  if (warnings > 0) totals.push_back(counted(warnings, "warning"));
  if (not_run > 0) totals.push_back(painted(counted(not_run, "value check") + " NOT run", Colour::Yellow, style));
  return fmt::format("{}{}  (backend {}, seed {})\n", failures, fmt::join(totals, ", "), report.backend, report.seed);
}

std::string text_report(const Report& report, const TextStyle& style) {
  if (report.scenarios.empty()) return "";
  std::string text;
  for (const ScenarioResult& result : report.scenarios) text += describe_scenario(result, style);
  return text + "\n" + text_summary(report, style);
}

}  // namespace shardsim::internal
