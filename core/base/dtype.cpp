#include "core/base/dtype.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

struct DTypeFacts {
  /// Its own name, and then others that people and PyTorch write. Some have fewer than four.
  std::array<std::string_view, 4> names;
  double epsilon;
  double smallest_normal;
};

// In the order of the enumeration.
constexpr std::array<DTypeFacts, 7> facts{{{{"bool", "boolean", "b8"}, 0, 0},
                                           {{"int32", "int", "i32"}, 0, 0},
                                           {{"int64", "long", "i64"}, 0, 0},
                                           {{"float16", "half", "fp16", "f16"}, 0x1p-10, 0x1p-14},
                                           {{"bfloat16", "bf16"}, 0x1p-7, 0x1p-126},
                                           {{"float32", "float", "fp32", "f32"}, 0x1p-23, 0x1p-126},
                                           {{"float64", "double", "fp64", "f64"}, 0x1p-52, 0x1p-1022}}};

const DTypeFacts& facts_of(DType dtype) { return facts[static_cast<size_t>(dtype)]; }

}  // namespace

double epsilon(DType dtype) { return facts_of(dtype).epsilon; }
double smallest_normal(DType dtype) { return facts_of(dtype).smallest_normal; }
std::string_view name_of(DType dtype) { return facts_of(dtype).names[0]; }

DType promote(DType a, DType b) { return is_half(a) && is_half(b) && a != b ? DType::Float32 : std::max(a, b); }

DType parse_dtype(std::string_view text) {
  std::string name = folded(text);
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  std::vector<std::string> known;
  for (size_t i = 0; i < facts.size(); ++i) {
    if (!name.empty() && std::ranges::count(facts[i].names, name) > 0) return static_cast<DType>(i);
    known.emplace_back(facts[i].names[0]);
  }
  refuse_unknown("dtype", text, known);
}

}  // namespace shardsim::internal
