#include "sim/judges/order/order_calls.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "core/base/text.hpp"
#include "core/exec/cohorts.hpp"

namespace shardsim::internal {
namespace {

std::string describe_operand(const std::string& name, DType dtype, const Dims& shape) {
  const std::string type = fmt::format("{} {}", name_of(dtype), to_string(shape));
  return name.empty() ? type : fmt::format("{} ({})", name, type);
}

/// A scenario's tag is JSON, and a recorded call's is plain text.
std::string describe_tag(std::string_view tag) {
  if (tag.empty()) return "";
  if (tag.find_first_not_of("0123456789") == std::string_view::npos) return fmt::format(", tag {}", tag);
  const bool is_quoted = tag.size() > 1 && tag.starts_with('"') && tag.ends_with('"');
  return ", tag " + in_quotes(is_quoted ? tag.substr(1, tag.size() - 2) : tag);
}

std::string describe_collective(const Collective& collective, int rank) {
  constexpr size_t most_listed = 6;
  std::string text(name_of(collective.kind));
  if (collective.reduces()) {
    text += fmt::format(" ({})", collective.divisor > 1 ? "avg" : name_of(collective.reduction.reduction));
  }
  text += " over " + collective.groups->name;
  for (size_t i = 0; i < std::min(collective.operands.size(), most_listed); ++i) {
    const auto& [dtype, shapes] = collective.operands[i];
    text += i == 0 ? " of " : ", ";
    text += describe_operand(i < collective.names.size() ? collective.names[i] : "", dtype, shapes->on(rank));
  }
  if (collective.operands.size() > most_listed) {
    text += fmt::format(" and {} more", collective.operands.size() - most_listed);
  }
  if (!collective.detail.empty() && collective.operands.size() == 1) text += ", " + collective.detail;
  return text + describe_tag(collective.tag);
}

}  // namespace

const Message* message_of(const Instruction& instruction) {
  if (const auto* post = instruction.as<Post>()) return post->message.get();
  const auto* wait = instruction.as<Wait>();
  return wait != nullptr ? wait->message.get() : nullptr;
}

bool involves_others(const Instruction& instruction) {
  const Collective* collective = instruction.collective();
  if (collective != nullptr) return collective->communicates();
  return message_of(instruction) != nullptr || instruction.as<Await>() != nullptr;
}

Calls::Calls(const Code& code, const std::vector<StepLabel>& steps, int first) : code_(code), steps_(steps) {
  std::vector<int> indices;
  std::vector<Ranks> takers;
  for (int index = first; index < static_cast<int>(code.instructions.size()); ++index) {
    if (!involves_others((*this)[index])) continue;
    indices.push_back(index);
    takers.push_back((*this)[index].ranks);
  }
  Cohorts cohorts(code.world, takers);
  classes_ = &cohorts.partition();
  by_class_.resize(cohorts.count());
  for (const int index : indices) {
    for (const int cohort : cohorts.within((*this)[index].ranks)) by_class_[cohort].push_back(index);
  }
}

Calls::Calls(const Code& code, const std::vector<StepLabel>& steps)
    : code_(code), steps_(steps), classes_(code.world.each_alone()), by_class_(code.world.size()) {}

int Calls::posted_by(int index) const {
  if (const auto* await = (*this)[index].as<Await>()) return await->collective;
  const Message* message = message_of((*this)[index]);
  return message != nullptr ? message->post : index;
}

const Groups& Calls::groups_of(int index) const {
  const Instruction& call = (*this)[posted_by(index)];
  return call.collective() != nullptr ? *call.collective()->groups : *message_of(call)->groups;
}

std::string Calls::describe(int index, int rank) const {
  const Message* message = message_of((*this)[index]);
  if (message == nullptr) return describe_collective(*(*this)[posted_by(index)].collective(), rank);
  return fmt::format("{} of {} {} rank {}{}", message->is_send ? "send" : "recv",
                     describe_operand(message->name, message->dtype, message->shapes->on(rank)),
                     message->is_send ? "to" : "from", message->peer[rank], describe_tag(message->tag));
}

std::string Calls::locate(int index) const {
  const StepLabel& step = label(index);
  if (!step.where.empty()) return step.where;
  std::string text = fmt::format("at {}", step.at.empty() ? "a step" : step.at);
  if (step.source.line > 0) text += fmt::format(", line {}", step.source.line);
  if (step.iteration > 0) text += fmt::format(", iteration {}", step.iteration);
  return text;
}

std::string Calls::describe_sides(std::vector<Arrival> arrivals) const {
  std::ranges::sort(arrivals, {}, &Arrival::rank);
  std::map<std::string, std::vector<int>> by_call;
  for (const auto [rank, index] : arrivals) {
    by_call[fmt::format("{} ({})", describe(index, rank), locate(index))].push_back(rank);
  }
  std::map<int, std::string> lines;
  for (const auto& [call, ranks] : by_call) lines[ranks[0]] = fmt::format("\n{}: {}", describe_ranks(ranks), call);
  std::string text;
  size_t shown = 0;
  for (const auto& [rank, line] : lines) {
    if (shown++ == most_order_lines) return text + fmt::format("\nand {} more", lines.size() - most_order_lines);
    text += line;
  }
  return text;
}

Failure Calls::failure(FailureKind kind, int index, std::string message) const {
  return {kind, label(index).at, std::move(message), label(index).source};
}

}  // namespace shardsim::internal
