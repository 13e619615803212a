#include <fmt/format.h>

#include <cstdio>
#include <span>

#include "sim/report/escape.hpp"
#include "sim/report/formats.hpp"

namespace shardsim::internal {
namespace {

namespace fs = std::filesystem;

/// GitHub shows this many of each level for a step, and drops the others without a word.
constexpr size_t most_annotations = 10;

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

/// Where there are too many, the last one that GitHub shows counts and names the rest.
void fold_excess(std::vector<Annotation>& annotations) {
  constexpr size_t most_named = 30;
  if (annotations.size() <= most_annotations) return;
  const std::span<const Annotation> rest = std::span(annotations).subspan(most_annotations - 1);
  Annotation summary{
      rest[0].level, fmt::format("{} more {}s", rest.size(), rest[0].level),
      fmt::format("GitHub shows only {} annotations of a level. The report also has:", most_annotations)};
  for (const Annotation& one : rest.first(std::min(rest.size(), most_named))) {
    summary.message += "\n" + one.title;
    if (one.source.line > 0) summary.message += fmt::format(" ({}:{})", one.source.file, one.source.line);
  }
  if (rest.size() > most_named) summary.message += fmt::format("\nand {} more", rest.size() - most_named);
  annotations.resize(most_annotations - 1);
  annotations.push_back(std::move(summary));
}

}  // namespace

std::string github_annotations(const Report& report, const fs::path& checkout) {
  std::vector<Annotation> errors;
  std::vector<Annotation> warnings;
  std::ranges::transform(report.errors, std::back_inserter(errors), of_input_error);
  for (const ScenarioResult& result : report.scenarios) {
    const auto annotation = [&](std::string_view level, const auto& finding) {
      return Annotation{level, fmt::format("{}: {}", result.name, name_of(finding.kind)), finding.message,
                        finding.source.line > 0 ? finding.source : result.source};
    };
    for (const Failure& failure : result.failures) errors.push_back(annotation("error", failure));
    for (const Warning& warning : result.warnings) warnings.push_back(annotation("warning", warning));
  }
  std::string commands;
  for (std::vector<Annotation>* const level : {&errors, &warnings}) {
    fold_excess(*level);
    for (const Annotation& annotation : *level) commands += command_for(annotation, checkout);
  }
  return commands;
}

}  // namespace shardsim::internal
