// A launched script's result, which the launcher adds its own findings to, and its reports.
#include <filesystem>

#include "core/base/text.hpp"
#include "sim/judges/expected_outcome.hpp"
#include "sim/model/results.hpp"
#include "tools/cli/output.hpp"
#include "tools/python/bindings.hpp"

namespace shardsim::internal {
namespace {

template <class Kind, size_t Count>
Kind kind_named(const std::string& name, const std::array<std::string_view, Count>& names) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) refuse_unknown("kind", name, {names.begin(), names.end()});
  return static_cast<Kind>(found - names.begin());
}

void add_failure(ScenarioResult& result, const std::string& kind, const std::string& at, const std::string& message,
                 const std::string& file, int line) {
  result.failures.push_back({kind_named<FailureKind>(kind, failure_kind_names), at, message, {file, line}});
}

void add_warning(ScenarioResult& result, const std::string& kind, const std::string& at, const std::string& message,
                 const std::string& file, int line) {
  result.warnings.push_back({kind_named<WarningKind>(kind, warning_kind_names), message, at, {file, line}});
}

using Finding = std::tuple<std::string, std::string, std::string, std::string, int>;

std::vector<Finding> failures_of(const ScenarioResult& result) {
  std::vector<Finding> found;
  found.reserve(result.failures.size());
  for (const Failure& failure : result.failures) {
    found.emplace_back(name_of(failure.kind), failure.at, failure.message, failure.source.file, failure.source.line);
  }
  return found;
}

template <class Item>
void extend(std::vector<Item>& items, const std::vector<Item>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

void absorb(ScenarioResult& result, const ScenarioResult& judged) {
  extend(result.failures, judged.failures);
  extend(result.warnings, judged.warnings);
  result.steps = judged.steps;
  result.checks = judged.checks;
  result.training = judged.training;
}

using Lines = std::vector<std::string>;

void describe_run(ScenarioResult& result, const std::string& name, const std::string& file, int ranks,
                  const Lines& mapped, const Lines& notes, const Lines& not_compared) {
  result.name = name;
  result.source = {file, 1};
  const std::string here = (std::filesystem::current_path() / "").string();
  const auto shorten = [&](SourceLine& source) {
    if (source.file.starts_with(here)) source.file.erase(0, here.size());
  };
  shorten(result.source);
  for (Failure& failure : result.failures) shorten(failure.source);
  for (Warning& warning : result.warnings) shorten(warning.source);
  TrainingSummary& training = result.training ? *result.training : result.training.emplace();
  training.ranks = ranks;
  training.mapped = mapped;
  extend(training.notes, notes);
  extend(training.not_compared, not_compared);
}

Report report_of(ScenarioResult result, bool strict) {
  judge_outcome({}, strict, result);
  return {"sim", 0, {std::move(result)}};
}

std::pair<std::string, std::string> reports_of(const ScenarioResult& result, bool strict) {
  const Report report = report_of(result, strict);
  return {json_report(report), text_report(report, {.has_files = false})};
}

bool publish(const Report& report, const std::string& format, const std::string& output) {
  cli::publish(report, format, output, {.has_files = false},
               [&](const TextStyle& style) { return text_report(report, style); });
  return report.passed();
}

}  // namespace

void bind_results(nb::module_& module) {
  nb::class_<ScenarioResult>(module, "Result")
      .def(nb::init<>())
      .def("add_failure", add_failure)
      .def("add_warning", add_warning)
      .def("failures", failures_of)
      .def("advise",
           [](ScenarioResult& result, const std::string& line) { result.failures.at(0).message += '\n' + line; })
      .def("absorb", absorb)
      .def("describe_run", describe_run)
      .def("reports", reports_of)
      .def("publish", [](const ScenarioResult& result, bool strict, const std::string& format,
                         const std::string& output) { return publish(report_of(result, strict), format, output); });
  module.def("publish_error", [](const std::string& error, const std::string& format, const std::string& output) {
    publish({.backend = "sim", .errors = {error}}, format, output);
  });
  module.def("check_writable", cli::check_writable);
}

}  // namespace shardsim::internal
