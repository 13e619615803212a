#include "sim/input/json/output.hpp"
#include "core/base/text.hpp"

#include <cmath>

namespace shardsim::internal {
namespace {

std::string dumped(const Json& json, int indent) {
  const std::string text = json.dump(indent, ' ', false, Json::error_handler_t::replace);
  // In a log of GitHub Actions, `##[` would start a command.
  return replaced(text, "##[", "##\\u005b");
}

}  // namespace

void to_json(Json& json, const Scalar& value) {
  if (value.dtype() == DType::Bool) {
    json = value.integer() != 0;
  } else if (!is_floating(value.dtype())) {
    json = value.integer();
  } else if (std::isfinite(value.real())) {
    json = value.real();
  } else {
    json = std::isnan(value.real()) ? "nan" : value.real() > 0 ? "inf" : "-inf";
  }
}

void to_json(Json& json, const Args& args) {
  json = Json::object();
  for (const auto& [name, value] : args.entries()) {
    Json& member = json[name];
    if (const auto* scalar = std::get_if<Scalar>(&value)) member = *scalar;
    if (const auto* word = std::get_if<std::string>(&value)) member = *word;
    if (const auto* integers = std::get_if<Integers>(&value)) member = *integers;
  }
}

std::string on_one_line(const Json& json) {
  // The library puts spaces after colons only where it also breaks lines. No string holds a bare line break.
  return replaced(replaced(dumped(json, 0), ",\n", ", "), "\n", "");
}

std::string indented(const Json& json) { return dumped(json, 2); }

}  // namespace shardsim::internal
