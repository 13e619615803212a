// The `ops` command.
#include <fmt/ranges.h>

#include "core/ops/registry.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace shardsim::internal::cli {
namespace {

std::string describe_operands(const Op& op) {
  std::vector<std::string> names = op.operands;
  for (size_t i = op.least_operands; i < names.size(); ++i) names[i] = fmt::format("[{}]", names[i]);
  return fmt::format("{}{}", fmt::join(names, ", "), op.most_operands > std::ssize(names) ? "..." : "");
}

std::string describe_param(const Param& param) {
  std::string text = param.name;
  if (param.fallback) {
    const bool has_default = !std::holds_alternative<std::monostate>(*param.fallback);
    text = has_default ? to_string(Args{{param.name, *param.fallback}}) : fmt::format("[{}]", param.name);
  }
  return param.choices.empty() ? text : fmt::format("{} ({})", text, fmt::join(param.choices, "|"));
}

}  // namespace

ExitStatus ops_command(std::vector<std::string> names) {
  const Registry registry;
  if (names.empty()) names = registry.names();
  std::string text;
  for (const std::string& name : names) {
    const std::shared_ptr<const Op> op = registry.get(name);
    text += fmt::format("{:18}  in: {}", op->name, describe_operands(*op));
    for (const Param& param : op->params) {
      text += (&param == op->params.data() ? "  args: " : ", ") + describe_param(param);
    }
    text += '\n';
  }
  write_whole("", text);
  return ExitStatus::Passed;
}

}  // namespace shardsim::internal::cli
