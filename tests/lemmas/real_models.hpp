#pragma once

#include <z3++.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace shardsim::internal {

using RealModel = std::function<z3::expr(const std::vector<z3::expr>&)>;

/// The functors that are algebraic, over Z3's real numbers, by name and variant. A test holds each to its kernel.
/// A division by zero has no value that Z3 may assume.
inline std::map<std::string, RealModel> real_models() {
  using X = const std::vector<z3::expr>&;
  using z3::expr;
  using z3::ite;
  const auto number = [](const expr& like, int value) { return like.ctx().real_val(value); };
  const auto truth = [=](const expr& test) { return ite(test, number(test, 1), number(test, 0)); };
  const auto floor = [](const expr& x) { return z3::to_real(expr(x.ctx(), Z3_mk_real2int(x.ctx(), x))); };
  const auto trunc = [=](const expr& x) { return ite(x < 0, -floor(-x), floor(x)); };
  const RealModel clamp = [](X x) { return z3::min(z3::max(x[0], x[1]), x[2]); };
  return {{"_copy", [](X x) { return x[0]; }},
          {"neg", [](X x) { return -x[0]; }},
          {"sign", [=](X x) { return truth(x[0] > 0) - truth(x[0] < 0); }},
          {"abs", [](X x) { return ite(x[0] < 0, -x[0], x[0]); }},
          {"relu", [=](X x) { return z3::max(x[0], number(x[0], 0)); }},
          {"leaky_relu", [](X x) { return ite(x[0] > 0, x[0], x[0] * x[1]); }},
          {"threshold", [](X x) { return ite(x[0] <= x[1], x[2], x[0]); }},
          {"reciprocal", [](X x) { return 1 / x[0]; }},
          {"square", [](X x) { return x[0] * x[0]; }},
          {"floor", [=](X x) { return floor(x[0]); }},
          {"ceil", [=](X x) { return -floor(-x[0]); }},
          {"trunc", [=](X x) { return trunc(x[0]); }},
          {"logical_not", [=](X x) { return truth(x[0] == 0); }},
          {"add", [](X x) { return x[0] + x[2] * x[1]; }},
          {"sub", [](X x) { return x[0] - x[2] * x[1]; }},
          {"mul", [](X x) { return x[0] * x[1]; }},
          {"div", [](X x) { return x[0] / x[1]; }},
          {"div trunc", [=](X x) { return trunc(x[0] / x[1]); }},
          {"div floor", [=](X x) { return floor(x[0] / x[1]); }},
          {"remainder", [=](X x) { return x[0] - x[1] * floor(x[0] / x[1]); }},
          {"maximum", [](X x) { return z3::max(x[0], x[1]); }},
          {"minimum", [](X x) { return z3::min(x[0], x[1]); }},
          {"clamp", clamp},
          {"clamp by numbers", clamp},
          {"eq", [=](X x) { return truth(x[0] == x[1]); }},
          {"ne", [=](X x) { return truth(x[0] != x[1]); }},
          {"lt", [=](X x) { return truth(x[0] < x[1]); }},
          {"le", [=](X x) { return truth(x[0] <= x[1]); }},
          {"gt", [=](X x) { return truth(x[0] > x[1]); }},
          {"ge", [=](X x) { return truth(x[0] >= x[1]); }},
          {"logical_and", [=](X x) { return truth(x[0] != 0 && x[1] != 0); }},
          {"logical_or", [=](X x) { return truth(x[0] != 0 || x[1] != 0); }},
          {"where", [](X x) { return ite(x[0] != 0, x[1], x[2]); }},
          {"masked_fill", [](X x) { return ite(x[1] != 0, x[2], x[0]); }},
          {"lerp", [](X x) { return x[0] + x[2] * (x[1] - x[0]); }},
          {"addcmul", [](X x) { return x[0] + x[3] * x[1] * x[2]; }},
          {"addcdiv", [](X x) { return x[0] + x[3] * x[1] / x[2]; }}};
}

}  // namespace shardsim::internal
