#include <fmt/format.h>

#include <cstdio>

#include "sim/report/escape.hpp"
#include "sim/report/formats.hpp"

namespace shardsim::internal {
namespace {

namespace fs = std::filesystem;

/// GitHub shows only the first few of a step.
constexpr size_t most_annotations = 50;

std::string encoded(std::string_view text, std::string_view reserved) {
  std::string result;
  for (const char letter : printable_lines(text, "")) {
    result += reserved.find(letter) == std::string::npos ? std::string(1, letter) : fmt::format("%{:02X}", letter);
  }
  return result;
}

struct Annotation {
  std::string_view level;
  std::string title;
  std::string message;
  SourceLine source;
  int column = 0;
};

/// An input error starts with its place, if it has one: `mlp.json:14:31: `.
Annotation of_input_error(const std::string& error) {
  Annotation annotation{"error", "input error", error};
  for (size_t colon = error.find(':'); colon != std::string::npos; colon = error.find(':', colon + 1)) {
    int line = 0;
    int column = 0;
    int length = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): nine digits always fit an int.
    if (std::sscanf(error.c_str() + colon, ":%9d:%9d:%*[ ]%n", &line, &column, &length) != 2 || length == 0) continue;
    annotation.source = {error.substr(0, colon), line};
    annotation.column = column;
    break;
  }
  return annotation;
}

/// GitHub finds a file only by its path from the top of the checkout.
std::string path_within(const fs::path& checkout, const std::string& file) {
  if (checkout.empty()) return fs::path(file).lexically_normal();
  std::error_code error;
  const fs::path path = fs::proximate(file, checkout, error);
  return error || *path.begin() == ".." ? file : path.string();
}

std::string command_for(const Annotation& annotation, const fs::path& checkout) {
  const auto property = [](std::string_view text) { return encoded(text, "%\n:,"); };
  const auto& [file, line] = annotation.source;
  std::string place;
  if (line > 0 && !file.empty() && file != standard_input_name) {
    place = fmt::format("file={},line={},", property(path_within(checkout, file)), line);
    if (annotation.column > 0) place += fmt::format("col={},", annotation.column);
  }
  return fmt::format("::{} {}title={}::{}\n", annotation.level, place, property(annotation.title),
                     encoded(annotation.message, "%\n"));
}

}  // namespace

std::string github_annotations(const Report& report, const fs::path& checkout) {
  std::vector<Annotation> annotations;
  std::ranges::transform(report.errors, std::back_inserter(annotations), of_input_error);
  for (const ScenarioResult& result : report.scenarios) {
    for (const Failure& failure : result.failures) {
      annotations.push_back({"error", fmt::format("{}: {}", result.name, name_of(failure.kind)), failure.message,
                             failure.source.line > 0 ? failure.source : result.source});
    }
  }
  for (const ScenarioResult& result : report.scenarios) {
    for (const Warning& warning : result.warnings) {
      annotations.push_back(
          {"warning", fmt::format("{}: {}", result.name, name_of(warning.kind)), warning.message, result.source});
    }
  }
  annotations.resize(std::min(annotations.size(), most_annotations));
  std::string commands;
  for (const Annotation& annotation : annotations) commands += command_for(annotation, checkout);
  return commands;
}

}  // namespace shardsim::internal
