#include "sim/runtime/program_lowering.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "sim/runtime/written_forms.hpp"

namespace shardsim::internal {

void ProgramLowering::declare(const std::string& name, const Value& value) {
  names_.bind(name, value);
  if (!value->requires_grad) return;
  leaves_.push_back(value);
  leaf_names_.push_back(name);
}

void ProgramLowering::cut_history() {
  lowering_.clear_history();
  names_.detach_all();
}

void ProgramLowering::renew_leaf(size_t number) {
  const std::string& name = leaf_names_[number];
  leaves_[number] = Lowering::leaf(read(Operand{name}, std::nullopt), true);
  names_.bind(name, leaves_[number]);
}

void ProgramLowering::bind(const std::string& name, const Value& value) {
  names_.bind(name, value);
  on_named_(value);
}

Value ProgramLowering::read(const Operand& operand, std::optional<int> index) {
  const std::string name = with_index(operand.name, index);
  if (const HeldMessages::Held* held = held_.still_filling(name, code_.ranks)) {
    const auto* running = std::get_if<Running>(&held->call);
    throw Fault(
        FailureKind::CollectiveMismatch,
        fmt::format("{} is read on {} before the wait for its {}, so it may not have arrived", name,
                    describe_ranks(code_.world.overlap(held->ranks, code_.ranks)->ranks()),
                    running != nullptr ? name_of(code_.instructions[running->index].collective()->kind) : "irecv"));
  }
  return operand.origin.blame([&] { return names_.read(name); });
}

Values ProgramLowering::read(const std::vector<Operand>& operands, std::optional<int> index) {
  Values values;
  values.reserve(operands.size());
  for (const Operand& operand : operands) values.push_back(read(operand, index));
  return values;
}

Values ProgramLowering::lower(const Step& step, std::optional<int> index) {
  const std::string first_output = step.outputs.empty() ? "" : with_index(step.outputs[0], index);
  const std::optional<Operation> settled = indexed(step.operation, index);
  const Operation& operation = settled ? *settled : step.operation;
  if (const auto* end = std::get_if<operation::MessageEnd>(&operation); end != nullptr && !end->blocks) {
    held_.hold(first_output, code_.ranks, steps_.post(*end, read(step.operands, index), first_output));
    return {};
  }
  if (const auto* one = std::get_if<operation::Collective>(&operation); one != nullptr && one->call.is_async) {
    const Values result = steps_.lower(operation, read(step.operands, index), first_output);
    const auto last = static_cast<int>(code_.instructions.size()) - 1;
    held_.hold(first_output, code_.ranks, Running{last, result.empty() ? nullptr : result[0]});
    return {};
  }
  Values results;
  if (std::holds_alternative<operation::Wait>(operation)) {
    results = wait(step, index);
  } else if (std::holds_alternative<operation::Backward>(operation)) {
    backward(step.operands[0], index);
  } else {
    results = steps_.lower(operation, read(step.operands, index), first_output);
  }
  if (std::holds_alternative<operation::Check>(operation)) return results;
  if (step.outputs.size() != results.size()) {
    refuse(R"({} gives {} result(s) here, but "out" names {})", step.op, results.size(), step.outputs.size());
  }
  for (size_t i = 0; i < results.size(); ++i) bind(with_index(step.outputs[i], index), results[i]);
  return results;
}

bool ProgramLowering::wait_for(const std::string& name) {
  const std::vector<HeldMessages::Held> released = held_.release(name, code_.ranks);
  for (const HeldMessages::Held& held : released) {
    const OnRanks waiting(code_, held.ranks);
    if (const auto* running = std::get_if<Running>(&held.call)) {
      code_.emit(Await{running->index}, {}, {});
      if (running->result) names_.bind(name, running->result);
      continue;
    }
    const auto& pending = std::get<Pending>(held.call);
    const Value value = lowering_.wait(pending);
    if (value && (!pending.sent || pending.sent->name != name)) names_.bind(name, value);
  }
  return !released.empty();
}

Values ProgramLowering::wait(const Step& step, std::optional<int> index) {
  if (step.operands.empty()) {
    for (const std::string& name : held_.names_on(code_.ranks)) wait_for(name);
  }
  Values results;
  for (const Operand& handle : step.operands) {
    if (!wait_for(with_index(handle.name, index))) {
      handle.origin.fail(
          fmt::format("no isend, irecv or async collective of {} is pending on these ranks", in_quotes(handle.name)));
    }
    if (!step.outputs.empty())
      results.push_back(lowering_.identity(read(handle, index), nullptr, BackwardAs::Identity));
  }
  return results;
}

void ProgramLowering::backward(const Operand& loss, std::optional<int> index) {
  // The earlier stages of a pipeline have no loss, and start from the gradients that they are sent.
  std::vector<Ranks> owners;
  for (const Local& local : names_.registers_of(with_index(loss.name, index))) owners.push_back(local->ranks);
  const Ranks holders = code_.world.overlap(code_.world.unite(owners), code_.ranks);
  const Value value = [&] {
    const OnRanks seeded(code_, holders->empty() ? code_.ranks : holders);
    return read(loss, index);
  }();
  for (const Value& gradient : lowering_.backward(value, leaves_)) bind(std::string(gradient->name), gradient);
}

}  // namespace shardsim::internal
