#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <span>

#include "sim/report/escape.hpp"
#include "sim/report/formats.hpp"

namespace shardsim::internal {
namespace {

std::string attribute(std::string_view text) { return xml_escaped(printable(text)); }
std::string content(std::string_view text) { return xml_escaped(printable_lines(text, "")); }

int64_t count_failed(std::span<const ScenarioResult> results) {
  return std::ssize(results) - std::ranges::count_if(results, &ScenarioResult::passed);
}

/// GitLab shows only one of the cases that share a name, so a repeat becomes "name (2)".
class CaseNames {
 public:
  std::string next(const std::string& name) {
    std::string written = attribute(name);
    int& uses = uses_[written];
    if (++uses == 1) return written;
    while (true) {
      std::string numbered = fmt::format("{} ({})", written, uses);
      if (uses_.try_emplace(numbered, 1).second) return numbered;
      ++uses;
    }
  }

 private:
  std::map<std::string, int> uses_;
};

std::string test_case(const ScenarioResult& result, CaseNames& names) {
  std::string xml = fmt::format("    <testcase name=\"{0}\" classname=\"{1}\" file=\"{1}\" line=\"{2}\">\n",
                                names.next(result.name), attribute(result.source.file), result.source.line);
  // Most readers show only one failure of a case, so that one holds them all.
  if (!result.passed()) {
    std::string all;
    for (const Failure& failure : result.failures) {
      all += fmt::format("{}:{}: {}: {}\n", failure.source.file, failure.source.line, name_of(failure.kind),
                         failure.message);
    }
    const Failure& first = result.failures.front();
    xml += fmt::format("      <failure type=\"{}\" message=\"{}\">{}</failure>\n", name_of(first.kind),
                       attribute(first.message.substr(0, first.message.find('\n'))), content(all));
  }
  std::string notes;
  for (const Warning& warning : result.warnings)
    notes += fmt::format("warning {}: {}\n", name_of(warning.kind), warning.message);
  if (result.checks_not_run > 0) notes += fmt::format("value checks NOT run: {}\n", result.checks_not_run);
  if (!notes.empty()) xml += fmt::format("      <system-out>{}</system-out>\n", content(notes));
  return xml + "    </testcase>\n";
}

std::string suite(std::string_view name, size_t tests, int64_t failures, size_t errors, std::string_view cases) {
  return fmt::format("  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"{}\">\n{}  </testsuite>\n",
                     attribute(name), tests, failures, errors, cases);
}

}  // namespace

std::string junit_report(const Report& report) {
  CaseNames names;
  std::string suites;
  for (auto first = report.scenarios.begin(); first != report.scenarios.end();) {
    const auto end = std::find_if(first, report.scenarios.end(),
                                  [&](const ScenarioResult& next) { return next.source.file != first->source.file; });
    const std::span results(first, end);
    std::string cases;
    for (const ScenarioResult& result : results) cases += test_case(result, names);
    suites += suite(first->source.file, results.size(), count_failed(results), 0, cases);
    first = end;
  }
  std::string errors;
  for (const std::string& error : report.errors) {
    errors += fmt::format("    <testcase name=\"{}\" classname=\"input\"><error message=\"{}\"/></testcase>\n",
                          names.next(error), attribute(error));
  }
  if (!errors.empty()) suites += suite("input", report.errors.size(), 0, report.errors.size(), errors);
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
      "<testsuites name=\"shardsim\" tests=\"{}\" failures=\"{}\" errors=\"{}\">\n{}</testsuites>\n",
      report.scenarios.size() + report.errors.size(), count_failed(report.scenarios), report.errors.size(), suites);
}

}  // namespace shardsim::internal
