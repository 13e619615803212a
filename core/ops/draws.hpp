#pragma once

#include <algorithm>

#include "core/ops/op.hpp"

// What a random op's last operand is, where a step or a rule leaves it out.
namespace shardsim::internal {

/// For the arguments of a dropout.
inline bool drops(const Args& args) { return args.flag("train") && args.real("p") > 0; }

inline DType drawn_dtype(const Op& op, const Args& args, DType input) {
  if (op.draw == Draw::Kept) return DType::Bool;
  return args.has("dtype") ? args.dtype("dtype") : input;
}

/// Each rank draws for the elements that it holds, so the pieces of a Partial get the same numbers.
inline Placements drawn_placements(Placements input) {
  std::ranges::replace_if(input, [](const Placement& one) { return one.is_partial(); }, Placement::replicate());
  return input;
}

inline Rule with_draw(Rule rule) {
  if (rule.inputs.size() == 1) rule.inputs.push_back(drawn_placements(rule.inputs[0]));
  return rule;
}

}  // namespace shardsim::internal
