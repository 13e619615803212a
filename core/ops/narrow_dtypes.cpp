#include "core/ops/narrow_dtypes.hpp"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/base/errors.hpp"
#include "core/base/text.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

constexpr std::string_view makes_float8 = "to zeros_like ones_like full_like";
constexpr std::string_view moves_float8 =
    "clone detach view reshape flatten squeeze unsqueeze t transpose permute expand slice select narrow split chunk "
    "unbind cat stack flip roll repeat repeat_interleave constant_pad_nd index index_put index_select embedding where";
constexpr std::string_view computes_with_float8 = "abs eq ne mul isnan isfinite all any mm addmm matmul linear outer";
/// Of those, the ones whose integer and bool operands only say which elements to take.
constexpr std::string_view selects_by_index = "repeat_interleave index index_put index_select embedding where";

bool is_listed(const Op& op, std::string_view names) { return std::ranges::count(words_of(names), op.name) > 0; }

bool holds_float8(const Tensor& x) { return is_float8(x.dtype()); }

bool lacks_float8_variant(const Op& op, Operands inputs, const Args& args) {
  // PyTorch's CPU also refuses any other factor of one element, but a shard of a good one may be that.
  if (op.name == "mul") return inputs.size() == 1 || (inputs[1].ndim() == 0 && inputs[0].ndim() > 0);
  if (op.name == "matmul") return inputs[1].ndim() > 2;
  if (op.name == "isfinite") return inputs[0].dtype() == DType::Float8E4M3;
  return op.name == "index_put" && args.has("accumulate") && args.flag("accumulate");
}

/// In promotion, a 0-dim tensor gives way to a larger one of its category.
bool float8_gives_way(const Op& op, Operands inputs) {
  const auto is_larger = [](const Tensor& x) { return x.ndim() > 0 && is_floating(x.dtype()); };
  return op.pointwise && std::ranges::any_of(inputs, is_larger) &&
         std::ranges::none_of(inputs, [&](const Tensor& x) { return is_larger(x) && holds_float8(x); });
}

[[noreturn]] void refuse_float8(const Op& op, DType dtype) {
  refuse("{} is not implemented for {}; cast to a wider float first", op.name, name_of(dtype));
}

void check_float8_operands(const Op& op, Operands inputs, const Args& args) {
  const auto found = std::ranges::find_if(inputs, holds_float8);
  if (found == inputs.end() || is_listed(op, makes_float8) || float8_gives_way(op, inputs)) return;
  const bool is_known = is_listed(op, moves_float8) || is_listed(op, computes_with_float8);
  if (!is_known || lacks_float8_variant(op, inputs, args)) refuse_float8(op, found->dtype());
  for (const Tensor& other : inputs) {
    if (other.dtype() == found->dtype() || (!is_floating(other.dtype()) && is_listed(op, selects_by_index))) continue;
    if (op.pointwise && other.ndim() == 0 && found->ndim() > 0) continue;
    refuse("{} of {} and {}: float8 is not promoted; cast one of them", op.name, describe(*found), describe(other));
  }
}

/// The arguments of an op that these checks read. Most ops have neither.
struct NarrowParams {
  bool has_dtype = false;
  std::string fill;
};

NarrowParams narrow_params(const Op& op) {
  NarrowParams found;
  for (const Param& param : op.params) {
    found.has_dtype = found.has_dtype || param.name == "dtype";
    if (param.name == "fill_value" || (param.name == "value" && !op.pointwise)) found.fill = param.name;
  }
  return found;
}

void check_call(const Op& op, const NarrowParams& params, Operands inputs, const Args& args) {
  DType dtype = inputs[0].dtype();
  if (params.has_dtype && args.has("dtype")) {
    dtype = args.dtype("dtype");
    if (is_float8(dtype) && !is_listed(op, makes_float8)) refuse_float8(op, dtype);
  } else {
    check_float8_operands(op, inputs, args);
  }
  if (params.fill.empty() || facts_of(dtype).category != Category::Integer) return;
  if (const auto* number = std::get_if<Scalar>(&args.value(params.fill)))
    check_fits(op.name, params.fill, *number, dtype);
}

bool starts_float8_sum(const AxisRule& rule, const RuleCall& call) {
  const auto is_float8_sum = [](const Placements& placements, Operands tensors) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const bool adds = placements[i].is_partial(Reduction::Sum) || placements[i].is_partial(Reduction::Avg);
      if (adds && holds_float8(tensors[i])) return true;
    }
    return false;
  };
  return is_float8_sum(rule.outputs, call.outputs) && !is_float8_sum(rule.inputs, call.inputs);
}

}  // namespace

void check_fits(std::string_view op, std::string_view argument, Scalar number, DType dtype) {
  if (dtype == DType::Int64) return;
  const DTypeFacts& facts = facts_of(dtype);
  const int64_t lowest = facts.lowest == 0 && !is_floating(number.dtype()) ? -facts.highest : facts.lowest;
  if (number.real() >= static_cast<double>(lowest) && number.real() <= static_cast<double>(facts.highest)) return;
  refuse("\"{}\" of {} is {}, which cannot be converted to {} without overflow", argument, op, to_string(number),
         name_of(dtype));
}

void guard_narrow_dtypes(Op& op) {
  // An op that only other ops call has had their checks.
  if (op.name.starts_with('_')) return;
  op.forward = [&op, params = narrow_params(op), forward = std::move(op.forward)](Operands inputs, const Args& args) {
    check_call(op, params, inputs, args);
    return forward(inputs, args);
  };
  if (!op.rules) return;
  op.rules = [rules = std::move(op.rules)](const RuleCall& call) {
    std::vector<AxisRule> offered = rules(call);
    std::erase_if(offered, [&](const AxisRule& rule) { return starts_float8_sum(rule, call); });
    return offered;
  };
}

}  // namespace shardsim::internal
