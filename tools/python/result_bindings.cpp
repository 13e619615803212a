// A launched script's result, which the launcher adds its own findings to, and its reports.
#include "core/base/text.hpp"
#include "sim/model/results.hpp"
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

}  // namespace

void bind_results(nb::module_& module) {
  nb::class_<ScenarioResult>(module, "Result")
      .def(nb::init<>())
      .def("add_failure", add_failure)
      .def("add_warning", add_warning)
      .def("failures", failures_of);
}

}  // namespace shardsim::internal
