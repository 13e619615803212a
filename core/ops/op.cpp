#include "core/ops/op.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

/// Takes 4.0 for 4, but no bool.
bool is_whole(const Scalar* number) {
  return number != nullptr && number->dtype() != DType::Bool &&
         static_cast<double>(number->integer()) == number->real();
}

ArgValue checked_word(const Param& param, const std::string& word) {
  if (std::ranges::count(param.choices, word) == 0) refuse_unknown(param.name, word, param.choices);
  return word;
}

/// The value in the one form that ops read.
ArgValue checked(const Op& op, const Param& param, const ArgValue& value) {
  const auto* const number = std::get_if<Scalar>(&value);
  const auto* const word = std::get_if<std::string>(&value);
  const bool is_list = std::holds_alternative<Integers>(value);
  std::string_view wanted;
  switch (param.type) {
    case Param::Type::Integer:
      if (is_whole(number)) return Scalar(number->integer());
      wanted = "an integer";
      break;
    case Param::Type::Integers:
      if (is_whole(number)) return Integers{number->integer()};
      if (is_list) return value;
      if (word != nullptr && !param.choices.empty()) return checked_word(param, *word);
      wanted = "a list of integers";
      break;
    case Param::Type::IntegerOrIntegers:
      if (is_whole(number)) return Scalar(number->integer());
      if (is_list) return value;
      wanted = "an integer or a list of integers";
      break;
    case Param::Type::Number:
      if (number != nullptr) return value;
      if (word != nullptr && (*word == "inf" || *word == "-inf" || *word == "nan")) return Scalar(std::stod(*word));
      wanted = "a number";
      break;
    case Param::Type::Flag:
      if (number != nullptr && (number->real() == 0 || number->real() == 1)) return Scalar(number->real() == 1);
      wanted = "true or false";
      break;
    case Param::Type::Word:
      if (word != nullptr) return checked_word(param, *word);
      if (param.has_numbered_choices() && is_whole(number) && number->integer() >= 0 &&
          number->integer() < std::ssize(param.choices)) {
        return param.choices[number->integer()];
      }
      refuse("\"{}\" of {} must be one of {}", param.name, op.name, fmt::join(param.choices, ", "));
    case Param::Type::DType:
      if (word != nullptr) return std::string(name_of(parse_dtype(*word)));
      wanted = "the name of a dtype";
      break;
    case Param::Type::Text:
      if (word != nullptr) return value;
      // A file's "inf" and "nan" have been read as numbers.
      if (number != nullptr && !std::isfinite(number->real())) return to_string(*number);
      wanted = "a string";
      break;
  }
  refuse("\"{}\" of {} must be {}", param.name, op.name, wanted);
}

bool is_called(const Param& param, const std::string& name) {
  return param.name == name || std::ranges::count(param.aliases, name) > 0;
}

void check_operand_count(const Op& op, int count) {
  if (count >= op.least_operands && count <= op.most_operands) return;
  std::string wanted = std::to_string(op.least_operands);
  if (op.most_operands > std::ssize(op.operands)) {
    wanted += " or more";
  } else if (op.most_operands > op.least_operands) {
    wanted += fmt::format(" to {}", op.most_operands);
  }
  refuse("{} takes {} operand(s) ({}), not {}", op.name, wanted, fmt::join(op.operands, ", "), count);
}

void check_name(const Op& op, const std::string& name) {
  if (std::ranges::any_of(op.params, [&](const Param& param) { return is_called(param, name); })) return;
  if (std::ranges::count(op.operands, name) > 0)
    refuse("\"{}\" of {} is a tensor, so it goes in \"in\"", name, op.name);
  std::vector<std::string> known;
  for (const Param& param : op.params) {
    known.push_back(param.name);
    known.insert(known.end(), param.aliases.begin(), param.aliases.end());
  }
  refuse_unknown(op.name + " argument", name, known);
}

}  // namespace

Args local_args(const Op& op, Args args, const Dims& shape) {
  if (!op.local_shape_param.empty()) args.set(op.local_shape_param, Integers(shape.begin(), shape.end()));
  return args;
}

Args Op::bind(const Args& given, int operand_count) const {
  check_operand_count(*this, operand_count);
  for (const Args::Entry& entry : given.entries()) check_name(*this, entry.first);
  std::vector<Args::Entry> bound;
  bound.reserve(params.size());
  const Param* missing = nullptr;
  for (const Param& param : params) {
    const Args::Entry* found = nullptr;
    for (const Args::Entry& entry : given.entries()) {
      if (!is_called(param, entry.first) || std::holds_alternative<std::monostate>(entry.second)) continue;
      if (found != nullptr) refuse("\"{}\" and \"{}\" are one argument of {}", found->first, entry.first, name);
      found = &entry;
    }
    if (found != nullptr) {
      bound.emplace_back(param.name, checked(*this, param, found->second));
    } else if (!param.fallback) {
      missing = missing != nullptr ? missing : &param;
    } else if (!std::holds_alternative<std::monostate>(*param.fallback)) {
      bound.emplace_back(param.name, *param.fallback);
    }
  }
  if (missing != nullptr) refuse("{} needs the argument \"{}\"", name, missing->name);
  return Args(std::move(bound));
}

}  // namespace shardsim::internal
