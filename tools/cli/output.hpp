#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "sim/report/formats.hpp"

namespace shardsim::internal::cli {

/// Empty if it is not set.
std::string environment(const char* variable);

/// Whether the file descriptor is a terminal that can do more than print.
bool is_terminal(int descriptor);

/// Whether standard output is a terminal whose user has not turned colour off.
bool wants_colour();

void write_to_stderr(std::string_view text);

/// Prints one message to standard error, with control characters escaped.
void print_error(std::string_view message);

/// Refuses a path that plainly cannot be written, so that a long run is not lost. An empty one is standard output.
void check_writable(const std::string& path);

/// Replaces the file with `text`, or refuses and leaves it as it was. An empty path is standard output.
void write_whole(const std::string& path, std::string_view text);

/// Writes a report in a `--format` to an `--output`, and its input errors and annotations where they belong.
void publish(const Report& report, std::string_view format, const std::string& output, TextStyle style,
             const std::function<std::string(const TextStyle&)>& as_text);

}  // namespace shardsim::internal::cli
