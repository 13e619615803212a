#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/scalar.hpp"

// Builds JSON text from JSON text.
namespace shardsim::internal {

/// Keys, and their values as JSON.
using JsonMembers = std::vector<std::pair<std::string, std::string>>;

/// A JSON string. Bytes that are not UTF-8, as a file's name may hold, become U+FFFD.
std::string json_quote(std::string_view text);
/// Reads back as the same kind and value: `true`, `2`, `2.0`, `"inf"`.
std::string json_scalar(const Scalar& value);
std::string json_array(const std::vector<std::string>& items);
/// An array of the quoted `words`.
std::string json_strings(const std::vector<std::string>& words);
std::string json_object(const JsonMembers& members);

}  // namespace shardsim::internal
