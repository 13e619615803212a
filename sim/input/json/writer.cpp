#include "sim/input/json/writer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "sim/input/json/encoding.hpp"

namespace shardsim::internal {

std::string json_quote(std::string_view text) {
  std::string result = "\"";
  for (const char letter : valid_utf8(text)) {
    if (letter == '\n') {
      result += "\\n";
    } else if (static_cast<unsigned char>(letter) < ' ' || (letter == '[' && result.ends_with("##"))) {
      // In a log of GitHub Actions, `##[` would start a command.
      result += fmt::format("\\u{:04x}", static_cast<int>(letter));
    } else {
      if (letter == '"' || letter == '\\') result += '\\';
      result += letter;
    }
  }
  return result += '"';
}

std::string json_scalar(const Scalar& value) {
  if (value.dtype() == DType::Bool) return value.integer() != 0 ? "true" : "false";
  if (value.dtype() == DType::Int64) return std::to_string(value.integer());
  if (std::isnan(value.real())) return "\"nan\"";
  const std::string text = fmt::format("{}", value.real());
  if (std::isinf(value.real())) return json_quote(text);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string json_array(const std::vector<std::string>& items) {
  std::string result = "[";
  for (const std::string& item : items) result.append(result.size() > 1 ? ", " : "").append(item);
  return result += ']';
}

std::string json_strings(const std::vector<std::string>& words) {
  std::vector<std::string> items(words.size());
  std::ranges::transform(words, items.begin(), json_quote);
  return json_array(items);
}

std::string json_object(const JsonMembers& members) {
  std::string result = "{";
  for (const auto& [key, value] : members) {
    result.append(result.size() > 1 ? ", " : "").append(json_quote(key)).append(": ").append(value);
  }
  return result += '}';
}

}  // namespace shardsim::internal
