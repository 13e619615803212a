#pragma once

#include <string>
#include <string_view>

// Users' names stay text wherever they are shown.
namespace shardsim::internal {

/// Valid UTF-8 on one line, with control characters, those that reorder text and those that would make a command of a
/// line in a CI log written as `\x1b` or `\u202e`.
std::string printable(std::string_view text);

/// As `printable`, but keeps the line breaks and puts `indent` after each.
std::string printable_lines(std::string_view text, std::string_view indent);

/// Makes printable text fit for an XML element or attribute.
std::string xml_escaped(std::string_view text);

/// One printable word that Bash reads back as `text`.
std::string shell_word(std::string_view text);
/// The same for a file, which must not be taken for an option.
std::string shell_path(const std::string& path);

}  // namespace shardsim::internal
