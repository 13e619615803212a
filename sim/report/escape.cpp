#include "sim/report/escape.hpp"

#include <fmt/core.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <cctype>

namespace shardsim::internal {
namespace {

bool is_unprintable(uint32_t code) {
  const auto within = [&](uint32_t low, uint32_t high) { return code >= low && code <= high; };
  // Controls; line separators and overrides of direction; isolates; and the two that XML forbids.
  return code < 0x20 || within(0x7F, 0x9F) || within(0x2028, 0x202E) || within(0x2066, 0x2069) ||
         within(0xFFFE, 0xFFFF);
}

/// GitHub Actions takes a line of a log for a command if it starts with `::`, or has `##[` in it.
bool completes_log_command(std::string_view before, uint32_t code) {
  if (code == '[') return before.ends_with("##");
  return code == ':' && before.ends_with(':') &&
         std::none_of(before.rbegin() + 1, before.rend(), [](unsigned char byte) { return std::isgraph(byte) != 0; });
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    rapidjson::MemoryStream stream(text.data(), text.size());
    unsigned code = 0;
    const bool is_valid = rapidjson::UTF8<>::Decode(stream, &code);
    const size_t length = is_valid ? stream.Tell() : 1;
    if (!is_valid) {
      result += "\uFFFD";
    } else if (is_unprintable(code) || completes_log_command(result, code)) {
      result += code < 0x80 ? fmt::format("\\x{:02x}", code) : fmt::format("\\u{:04x}", code);
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return result;
}

std::string printable_lines(std::string_view text, std::string_view indent) {
  std::string result;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    result += fmt::format("{}\n{}", printable(text.substr(0, end)), indent);
    text.remove_prefix(end + 1);
  }
  return result + printable(text);
}

std::string xml_escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (letter == '&') {
      result += "&amp;";
    } else if (letter == '<') {
      result += "&lt;";
    } else if (letter == '>') {
      result += "&gt;";
    } else if (letter == '"') {
      result += "&quot;";
    } else {
      result += letter;
    }
  }
  return result;
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) || std::string_view("-_./+:,").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  const bool needs_escapes = printable(text) != text;
  std::string word = needs_escapes ? "$'" : "'";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (needs_escapes && !is_plain(byte)) {
      word += fmt::format("\\x{:02x}", byte);
    } else if (letter == '\'') {
      word += R"('\'')";
    } else {
      word += letter;
    }
  }
  return word + "'";
}

std::string shell_path(const std::string& path) { return shell_word(path.starts_with('-') ? "./" + path : path); }

}  // namespace shardsim::internal
