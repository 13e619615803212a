#include "sim/model/rule_problem.hpp"

#include <algorithm>

namespace shardsim::internal::rules {

Size RuleProblem::named(const std::string& name) {
  const auto index = static_cast<int>(std::ranges::find(size_names, name) - size_names.begin());
  if (index == std::ssize(size_names)) size_names.push_back(name);
  return {0, index};
}

std::string RuleProblem::call() const {
  const Args stated = stated_args(*op, args);
  return stated.entries().empty() ? op->name : fmt::format("{}({})", op->name, to_string(stated));
}

Args widened(const Op& op, const Args& args) {
  Args result = args;
  for (const Param& param : op.params) {
    if (param.type == Param::Type::DType && args.has(param.name) && is_floating(args.dtype(param.name))) {
      result.set(param.name, std::string(name_of(DType::Float64)));
    }
  }
  return result;
}

Args stated_args(const Op& op, const Args& args) {
  Args stated;
  for (const auto& [name, value] : args.entries()) {
    const auto param = std::ranges::find(op.params, name, &Param::name);
    if (param == op.params.end() || param->fallback != value) stated.set(name, value);
  }
  return stated;
}

}  // namespace shardsim::internal::rules
