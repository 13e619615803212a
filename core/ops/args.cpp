#include "core/ops/args.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/errors.hpp"
#include "core/base/random.hpp"

namespace shardsim::internal {
namespace {

uint64_t bits_of(const Scalar& number) {
  if (!is_floating(number.dtype())) return static_cast<uint64_t>(number.integer());
  return std::isnan(number.real()) ? UINT64_MAX : std::bit_cast<uint64_t>(number.real());
}

bool same(const ArgValue& a, const ArgValue& b) {
  const auto* const x = std::get_if<Scalar>(&a);
  const auto* const y = std::get_if<Scalar>(&b);
  return x != nullptr && y != nullptr ? x->dtype() == y->dtype() && bits_of(*x) == bits_of(*y) : a == b;
}

template <class T>
const T& typed(const ArgValue& value, std::string_view name) {
  if (const T* const result = std::get_if<T>(&value)) return *result;
  refuse("argument \"{}\" is missing or of the wrong type", name);
}

std::string text_of(const ArgValue& value) {
  if (const auto* const number = std::get_if<Scalar>(&value)) return to_string(*number);
  if (const auto* const word = std::get_if<std::string>(&value)) return *word;
  if (const auto* const list = std::get_if<Integers>(&value)) return fmt::format("[{}]", fmt::join(*list, ", "));
  return "None";
}

}  // namespace

void Args::set(std::string_view name, ArgValue value) {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  if (found != entries_.end()) {
    found->second = std::move(value);
  } else {
    entries_.emplace_back(name, std::move(value));
  }
}

const ArgValue& Args::value(std::string_view name) const {
  static const ArgValue none;
  for (const Entry& entry : entries_) {
    if (entry.first == name) return entry.second;
  }
  return none;
}

bool Args::has(std::string_view name) const { return !std::holds_alternative<std::monostate>(value(name)); }
Scalar Args::scalar(std::string_view name) const { return typed<Scalar>(value(name), name); }
const std::string& Args::word(std::string_view name) const { return typed<std::string>(value(name), name); }
const Integers& Args::integers(std::string_view name) const { return typed<Integers>(value(name), name); }
DType Args::dtype(std::string_view name) const { return parse_dtype(word(name)); }

bool operator==(const Args& a, const Args& b) {
  return std::ranges::equal(a.entries_, b.entries_, [](const Args::Entry& x, const Args::Entry& y) {
    return x.first == y.first && same(x.second, y.second);
  });
}

uint64_t Args::hash() const {
  uint64_t result = 0;
  for (const auto& [name, value] : entries_) {
    result = mix(result, std::hash<std::string>()(name));
    if (const auto* const number = std::get_if<Scalar>(&value)) result = mix(result, bits_of(*number));
    if (const auto* const word = std::get_if<std::string>(&value)) result = mix(result, *word);
    if (const auto* const list = std::get_if<Integers>(&value)) {
      for (const int64_t item : *list) result = mix(result, static_cast<uint64_t>(item));
    }
  }
  return result;
}

std::string to_string(const Args& args) {
  std::string text;
  for (const auto& [name, value] : args.entries()) text += (text.empty() ? "" : ", ") + name + "=" + text_of(value);
  return text;
}

}  // namespace shardsim::internal
