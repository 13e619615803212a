// The `ops` command.
#include <fmt/ranges.h>

#include "core/base/text.hpp"
#include "core/ops/registry.hpp"
#include "sim/input/step_kinds.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace shardsim::internal::cli {
namespace {

std::string describe_operands(const Op& op) {
  std::vector<std::string> names = op.operands;
  for (size_t i = op.draw != Draw::None ? 1 : op.least_operands; i < names.size(); ++i)
    names[i] = fmt::format("[{}]", names[i]);
  if (op.most_operands > std::ssize(names)) names[names.size() - 1 - op.operands_after_repeat] += "...";
  return fmt::to_string(fmt::join(names, ", "));
}

std::string describe_param(const Param& param) {
  std::string text = param.name;
  if (param.fallback) {
    const bool has_default = !std::holds_alternative<std::monostate>(*param.fallback);
    text = has_default ? to_string(Args{{param.name, *param.fallback}}) : fmt::format("[{}]", param.name);
  }
  return param.choices.empty() ? text : fmt::format("{} ({})", text, fmt::join(param.choices, "|"));
}

std::string describe(std::string_view name, std::string_view operands, const auto& args) {
  return fmt::format("{:18}  in: {}{}{}\n", name, operands.empty() ? "none" : operands,
                     args.empty() ? "" : "  args: ", fmt::join(args, ", "));
}

std::string describe_op_or_step(const Registry& registry, const std::string& name) {
  if (const auto step = step_kinds().find(plain_op_name(name)); step != step_kinds().end()) {
    return describe(step->first, step->second.operands, step->second.args);
  }
  const std::shared_ptr<const Op> op = registry.get(name);
  std::vector<std::string> args;
  std::ranges::transform(op->params, std::back_inserter(args), describe_param);
  if (op->draw != Draw::None) args.emplace_back("[same_on]");
  return describe(op->name, describe_operands(*op), args);
}

std::string describe_all(const Registry& registry) {
  std::string text;
  for (const std::string& name : registry.names()) text += describe_op_or_step(registry, name);
  text += "\nA program may also take _foreach_norm, _foreach_X for a pointwise X, and these steps:\n";
  for (const auto& [name, kind] : step_kinds()) text += describe(name, kind.operands, kind.args);
  return text;
}

std::string describe_named(const Registry& registry, const std::vector<std::string>& names) {
  std::vector<std::string> known = registry.names();
  for (const auto& entry : step_kinds()) known.push_back(entry.first);
  std::string text;
  for (const std::string& name : names) {
    const std::string plain = plain_op_name(name);
    if (std::ranges::count(known, plain) == 0 && !registry.find(name) && !plain.starts_with(foreach_prefix))
      refuse_unknown("op", plain, known);
    text += describe_op_or_step(registry, name);
  }
  return text;
}

}  // namespace

ExitStatus ops_command(const std::vector<std::string>& names) {
  const Registry registry;
  write_whole("", names.empty() ? describe_all(registry) : describe_named(registry, names));
  return ExitStatus::Passed;
}

}  // namespace shardsim::internal::cli
