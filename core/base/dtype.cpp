#include "core/base/dtype.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

/// Of two dtypes in one category: whether every value of `narrow` is one of `wide`.
bool holds(const DTypeFacts& wide, const DTypeFacts& narrow) {
  return wide.lowest <= narrow.lowest && wide.highest >= narrow.highest &&
         wide.format.epsilon <= narrow.format.epsilon && wide.format.largest >= narrow.format.largest;
}

}  // namespace

std::string_view name_of(DType dtype) { return facts_of(dtype).names.substr(0, facts_of(dtype).names.find(' ')); }

DType promote(DType a, DType b) {
  if (a == b) return a;
  const DTypeFacts& first = facts_of(a);
  const DTypeFacts& second = facts_of(b);
  if (first.category != second.category) return first.category > second.category ? a : b;
  const DTypeFacts* narrowest = &facts_of(is_floating(a) ? DType::Float64 : DType::Int64);
  for (const DTypeFacts& other : dtype_table) {
    const bool suits = other.category == first.category && holds(other, first) && holds(other, second);
    if (suits && other.bytes < narrowest->bytes) narrowest = &other;
  }
  return narrowest->dtype;
}

DType parse_dtype(std::string_view text) {
  // Ops read their bound "dtype" on every call.
  for (const DTypeFacts& facts : dtype_table) {
    if (text == name_of(facts.dtype)) return facts.dtype;
  }
  std::string name = folded(text);
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  std::vector<std::string> known;
  for (const DTypeFacts& facts : dtype_table) {
    if (std::ranges::count(words_of(facts.names), name) > 0) return facts.dtype;
    known.emplace_back(name_of(facts.dtype));
  }
  refuse_unknown("dtype", text, known);
}

}  // namespace shardsim::internal
