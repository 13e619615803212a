#include "tools/cli/output.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "core/base/errors.hpp"
#include "sim/report/escape.hpp"

namespace shardsim::internal::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_to_write(std::string_view path, int cause) {
  refuse("{}: cannot be written: {}", path, std::generic_category().message(cause));
}

bool write_all(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
}

bool write_file(const std::string& path, const char* mode, std::string_view text) {
  std::FILE* stream = std::fopen(path.c_str(), mode);
  if (stream == nullptr) return false;
  const bool written = write_all(stream, text);
  return std::fclose(stream) == 0 && written;
}

/// A pipe, a device or an open descriptor, which must be written in place.
bool is_stream(const std::string& path) {
  std::error_code missing;
  return fs::is_other(path, missing) || path.starts_with("/dev/std") || path.starts_with("/dev/fd/");
}

/// With links followed, so that a link stays one.
fs::path resolved(const std::string& path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  if (error) refuse_to_write(path, error.value());
  return target;
}

}  // namespace

std::string environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

bool is_terminal(int descriptor) {
  // mpirun gives each process a terminal of its own, wherever the output really goes.
  return isatty(descriptor) == 1 && environment("TERM") != "dumb" && environment("OMPI_COMM_WORLD_SIZE").empty();
}

bool wants_colour() { return is_terminal(STDOUT_FILENO) && environment("NO_COLOR").empty(); }

void write_to_stderr(std::string_view text) { write_all(stderr, text); }

void print_error(std::string_view message) { write_to_stderr(printable_lines(message, "  ") + "\n"); }

void check_writable(const std::string& path) {
  if (path.empty() || is_stream(path)) return;
  const fs::path target = resolved(path);
  if (fs::is_directory(target)) refuse_to_write(path, EISDIR);
  if (access(target.parent_path().c_str(), W_OK) != 0) refuse_to_write(path, errno);
}

void write_whole(const std::string& path, std::string_view text) {
  if (path.empty()) {
    if (!write_all(stdout, text)) refuse_to_write("standard output", errno);
  } else if (is_stream(path)) {
    if (!write_file(path, "ab", text)) refuse_to_write(path, errno);
  } else {
    const std::string target = resolved(path);
    const std::string draft = fmt::format("{}.{}.tmp", target, getpid());
    if (write_file(draft, "wbx", text) && std::rename(draft.c_str(), target.c_str()) == 0) return;
    const int cause = errno;
    std::remove(draft.c_str());
    refuse_to_write(path, cause);
  }
}

void publish(const Report& report, std::string_view format, const std::string& output, TextStyle style,
             const std::function<std::string(const TextStyle&)>& as_text) {
  const bool is_saved = !output.empty();
  style.colour = wants_colour() && !is_saved;
  std::string text = format == "text"   ? as_text(style)
                     : format == "json" ? json_report(report)
                     : format == "html" ? html_report(report)
                                        : junit_report(report);
  if (is_saved && format == "text") {
    for (const std::string& error : report.errors) text += printable_lines(error, "  ") + "\n";
  }
  write_whole(output, text);
  style.colour = wants_colour();
  if (is_saved) write_whole("", text_summary(report, style));
  // Input errors come last, where a long report does not push them off the screen.
  for (const std::string& error : report.errors) print_error(error);
  if (environment("GITHUB_ACTIONS") != "true") return;
  const std::string annotations = github_annotations(report, environment("GITHUB_WORKSPACE"));
  if (format == "text") return write_whole("", annotations);
  // The runner reads both streams, and this one never holds a report for a program to parse.
  write_to_stderr(annotations);
}

}  // namespace shardsim::internal::cli
