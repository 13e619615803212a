#pragma once

#include <nlohmann/json.hpp>

#include <string>

#include "core/ops/args.hpp"

// JSON as scenario files spell it.
namespace shardsim::internal {

using Json = nlohmann::ordered_json;

/// It reads back as the same kind and value: `true`, `2`, `2.0`, `"inf"`.
void to_json(Json& json, const Scalar& value);
void to_json(Json& json, const Args& args);

/// In both, bytes that are not UTF-8, as a file's name may hold, become U+FFFD.
std::string on_one_line(const Json& json);
std::string indented(const Json& json);

}  // namespace shardsim::internal
