#include "core/ops/signature.hpp"

#include <limits>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

/// Removes the text up to `separator`, and that too, and returns the former.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + separator.size()));
  return head;
}

std::vector<std::string> alternatives(std::string_view text) {
  std::vector<std::string> result;
  while (!text.empty()) result.emplace_back(take_until(text, "|"));
  return result;
}

Scalar parse_number(std::string_view text) {
  if (text == "true" || text == "false") return text == "true";
  // Not strtod, which reads the decimal point of the program's locale.
  if (text.ends_with("inf")) return (text[0] == '-' ? -1 : 1) * std::numeric_limits<double>::infinity();
  const int64_t whole = std::stoll(std::string(take_until(text, ".")));
  if (text.empty()) return whole;
  double scale = 1;
  for (size_t digit = 0; digit < text.size(); ++digit) scale *= 10;
  return static_cast<double>(whole) + static_cast<double>(std::stoll(std::string(text))) / scale;
}

Param::Type param_type(std::string_view type) {
  if (type == "int") return Param::Type::Integer;
  if (type == "int[]" || type.starts_with("int[]|{")) return Param::Type::Integers;
  if (type == "int|int[]") return Param::Type::IntegerOrIntegers;
  if (type == "str") return Param::Type::Text;
  if (type == "bool") return Param::Type::Flag;
  if (type == "dtype") return Param::Type::DType;
  return type.starts_with('{') ? Param::Type::Word : Param::Type::Number;
}

Param make_param(std::string_view type, std::string_view names, std::string_view fallback, bool optional) {
  Param param{std::string(take_until(names, "|")), param_type(type)};
  param.aliases = alternatives(names);
  if (type.ends_with('}')) {
    take_until(type, "{");
    param.choices = alternatives(take_until(type, "}"));
  }
  if (optional) {
    param.fallback.emplace();
  } else if (!fallback.empty() && param.type == Param::Type::Word) {
    param.fallback.emplace(std::string(fallback));
  } else if (!fallback.empty() && param.type == Param::Type::Integers) {
    param.fallback.emplace(Integers{parse_number(fallback).integer()});
  } else if (!fallback.empty()) {
    param.fallback.emplace(parse_number(fallback));
  }
  return param;
}

}  // namespace

Signature::Signature(std::string_view declared) {
  std::string_view text = take_until(declared, " like ");
  for (std::string& word : words_of(declared)) {
    (word.find('=') == std::string::npos ? op.default_call.inputs : op.default_call.args).push_back(std::move(word));
  }
  text.remove_suffix(1);
  op.name = take_until(text, "(");
  op.least_operands = 0;
  op.most_operands = 0;
  while (!text.empty()) {
    std::string_view fallback = take_until(text, ", ");
    std::string_view type = take_until(fallback, " ");
    const std::string_view names = take_until(fallback, "=");
    const bool optional = type.ends_with('?');
    if (optional) type.remove_suffix(1);
    const bool only_tensor = type.starts_with("Tensor") || type == "Mask";
    const bool either = type == "Operand" || type == "Fill";
    Slot slot{std::string(type), std::string(names.substr(0, names.find('|'))), only_tensor || either};
    if (slot.takes_tensor) {
      op.operands.push_back(slot.name);
      constexpr int unlimited = std::numeric_limits<int>::max();
      if (op.most_operands == unlimited) {
        ++op.operands_after_repeat;
      } else {
        op.most_operands = type.ends_with("...") ? unlimited : op.most_operands + 1;
      }
    }
    if (only_tensor && !optional) ++op.least_operands;
    if (!only_tensor) op.params.push_back(make_param(type, names, fallback, optional || either));
    if (either && !fallback.empty()) slot.stand_in = parse_number(fallback);
    slots.push_back(std::move(slot));
  }
  op.least_operands = std::max(op.least_operands, 1);
}

}  // namespace shardsim::internal
