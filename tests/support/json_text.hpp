#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "sim/input/json/node.hpp"

// Puts the text of a scenario file together, as a user would type it.
namespace shardsim::internal {

/// Keys, and their values as JSON.
using JsonMembers = std::vector<std::pair<std::string, std::string>>;

inline Node parse(const std::string& text) { return Node::parse(text, "f.json"); }

inline std::string json_quote(std::string_view text) { return Node::of(std::string(text)).dump(); }
inline std::string json_scalar(const Scalar& value) { return Node::of(value).dump(); }
inline std::string json_array(const std::vector<std::string>& items) {
  return fmt::format("[{}]", fmt::join(items, ", "));
}

inline std::string json_strings(std::vector<std::string> words) {
  for (std::string& word : words) word = json_quote(word);
  return json_array(words);
}

inline std::string json_object(const JsonMembers& members) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : members) parts.push_back(fmt::format("{}: {}", json_quote(key), value));
  return fmt::format("{{{}}}", fmt::join(parts, ", "));
}

}  // namespace shardsim::internal
