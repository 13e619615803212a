#include "core/ops/registry.hpp"

#include <unordered_map>

#include "core/base/text.hpp"
#include "core/ops/declaration.hpp"
#include "core/ops/narrow_dtypes.hpp"
#include "op_families.hpp"

namespace shardsim::internal {
namespace {

struct Builtins {
  Builtins() {
    for (const auto declare : op_families) declare(catalog);
    for (Op& op : catalog.ops) guard_narrow_dtypes(op);
    for (const Op& op : catalog.ops) by_name.emplace(op.name, &op);
  }

  Catalog catalog;
  std::unordered_map<std::string_view, const Op*> by_name;
};

const Builtins& builtins() {
  static const Builtins all;
  return all;
}

/// A user's op cannot take one of these names, which were built in from the first release. It may take that of a later
/// op, and then hides it, so that a new op breaks no file.
bool is_reserved_name(std::string_view name) {
  static const std::vector<std::string> reserved = words_of(
      "abs add addcdiv addcmul addmm all amax amin any argmax argmin bmm cat ceil chunk clamp clone constant_pad_nd "
      "cos cross_entropy cumsum detach div dot embedding eq erf exp expand expm1 flatten flip floor full_like "
      "gather ge gelu gt index_add index_select layer_norm le leaky_relu lerp linalg_vector_norm linear log log1p "
      "log_softmax logical_and logical_not logical_or logsumexp lt masked_fill matmul max maximum mean min minimum "
      "mm mse_loss mul ne neg nll_loss ones_like permute pow prod reciprocal relu remainder reshape rms_norm roll "
      "round rsqrt scaled_dot_product_attention scatter_add select sigmoid sign silu sin slice softmax softplus "
      "sort split sqrt square squeeze stack std sub sum t tanh threshold to topk transpose tril triu trunc "
      "unsqueeze var view where zeros_like");
  return std::ranges::count(reserved, name) > 0;
}

}  // namespace

const Op& builtin(std::string_view name) { return *builtins().by_name.at(name); }

std::string plain_op_name(std::string_view name) {
  const size_t length = name.size();
  for (const std::string_view prefix : {"torch.", "ops.", "nn.functional.", "Tensor.", "aten.", "aten::"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  if (name == "linalg.vector_norm") return "linalg_vector_norm";
  // What follows a dot is then an overload's name.
  return std::string(name.size() < length ? name.substr(0, name.find('.')) : name);
}

void Registry::add(std::shared_ptr<const Op> op) {
  if (added_.contains(op->name) || is_reserved_name(plain_op_name(op->name)))
    refuse("there is already an op called {}", in_quotes(op->name));
  std::string name = op->name;
  added_.emplace(std::move(name), std::move(op));
}

std::shared_ptr<const Op> Registry::find(std::string_view name) const {
  if (const auto added = added_.find(name); added != added_.end()) return added->second;
  std::string plain = plain_op_name(name);
  if (plain.ends_with('_')) plain.pop_back();
  if (plain == "_grouped_mm") plain = "grouped_mm";
  if (plain == "log_sigmoid") plain = "logsigmoid";
  const auto found = builtins().by_name.find(plain);
  if (found == builtins().by_name.end() || plain.starts_with('_')) return nullptr;
  // A built-in op lives as long as the program, so the pointer owns nothing.
  return {std::shared_ptr<const Op>(), found->second};
}

std::shared_ptr<const Op> Registry::get(std::string_view name) const {
  if (std::shared_ptr<const Op> op = find(name)) return op;
  if (const std::string plain = plain_op_name(name); plain.starts_with(foreach_prefix)) {
    refuse("{} is only a step of a program, which decides each element alone; name the op of one element here", plain);
  }
  refuse_unknown("op", plain_op_name(name), names());
}

std::vector<std::string> Registry::names() const {
  std::vector<std::string> result;
  for (const Op& op : builtins().catalog.ops) {
    if (!op.name.starts_with('_') && !added_.contains(op.name)) result.push_back(op.name);
  }
  for (const auto& entry : added_) result.push_back(entry.first);
  std::ranges::sort(result);
  return result;
}

}  // namespace shardsim::internal
