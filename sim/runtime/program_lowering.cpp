#include "sim/runtime/program_lowering.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"

namespace shardsim::internal {

void ProgramLowering::declare(const std::string& name, const Value& value) {
  const Ranks all = code_.ranks;
  const OnRanks holders(code_, holders_of(value));
  names_.bind(name, value);
  outsiders_.note(name, all, code_.ranks);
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
  const OnRanks holders(code_, code_.world.minus(code_.ranks, outsiders_.of(name)));
  leaves_[number] = Lowering::leaf(read(Operand{name}), true);
  names_.bind(name, leaves_[number]);
}

Ranks ProgramLowering::holders_of(const Value& value) const {
  if (!value->is_placed() || value->spec().mesh().covers_world()) return code_.ranks;
  return code_.world.overlap(code_.ranks, code_.world.ranks_of(value->spec().mesh()));
}

void ProgramLowering::bind(const std::string& name, const Value& value) {
  const OnRanks holders(code_, holders_of(value));
  names_.bind(name, value);
  on_named_(value);
}

Value ProgramLowering::read(const Operand& operand) {
  const std::string& name = operand.name;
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

Value ProgramLowering::read_from_any_mesh(const Operand& operand) {
  World& world = code_.world;
  if (names_.holders(operand.name) != code_.ranks) {
    const OnRanks all(code_, world.everyone());
    const OnRanks holders(code_, names_.holders(operand.name));
    const Value value = code_.ranks->empty() ? nullptr : read(operand);
    if (value && value->is_placed() && world.ranks_of(value->spec().mesh()) == code_.ranks) return value;
  }
  return read(operand);
}

Values ProgramLowering::read(const std::vector<Operand>& operands) {
  Values values;
  values.reserve(operands.size());
  for (const Operand& operand : operands) values.push_back(read(operand));
  return values;
}

Values ProgramLowering::lower(const Step& step, Ranks asked) {
  Values results = lower_on_takers(step);
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const Ranks holders = i < results.size() ? holders_of(results[i]) : code_.ranks;
    outsiders_.note(step.outputs[i], asked, holders);
    if (std::holds_alternative<operation::Leaf>(step.operation))
      outsiders_.note(step.outputs[i] + ".grad", asked, holders);
    if (holders == asked) continue;
    const OnRanks left_out(code_, code_.world.minus(asked, holders));
    names_.forget(step.outputs[i]);
  }
  return results;
}

Values ProgramLowering::lower_on_takers(const Step& step) {
  const std::string first_output = step.outputs.empty() ? "" : step.outputs[0];
  const Operation& operation = step.operation;
  if (const auto* end = std::get_if<operation::MessageEnd>(&operation); end != nullptr && !end->blocks) {
    held_.hold(first_output, code_.ranks, steps_.post(*end, read(step.operands), first_output));
    return {};
  }
  if (const auto* one = std::get_if<operation::Collective>(&operation); one != nullptr && one->call.is_async) {
    const Values result = steps_.lower(operation, read(step.operands), first_output);
    const auto last = static_cast<int>(code_.instructions.size()) - 1;
    held_.hold(first_output, code_.ranks, Running{last, result.empty() ? nullptr : result[0]});
    return {};
  }
  Values results;
  if (std::holds_alternative<operation::Wait>(operation)) {
    results = wait(step);
  } else if (const auto* pass = std::get_if<operation::Backward>(&operation)) {
    backward(step, pass->accumulates);
  } else if (std::holds_alternative<operation::Leaf>(operation)) {
    results = {lowering_.local_leaf(read(step.operands[0]))};
    local_leaves_.bind(first_output, results[0]);
    names_.forget(first_output + ".grad");
  } else if (std::holds_alternative<operation::Redistribute>(operation)) {
    results = steps_.lower(operation, {read_from_any_mesh(step.operands[0])}, first_output);
  } else {
    results = steps_.lower(operation, read(step.operands), first_output);
  }
  if (std::holds_alternative<operation::Check>(operation)) return results;
  if (step.outputs.size() != results.size()) {
    refuse(R"({} gives {} result(s) here, but "out" names {})", step.op, results.size(), step.outputs.size());
  }
  for (size_t i = 0; i < results.size(); ++i) bind(step.outputs[i], results[i]);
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

Values ProgramLowering::wait(const Step& step) {
  if (step.operands.empty()) {
    for (const std::string& name : held_.names_on(code_.ranks)) wait_for(name);
  }
  Values results;
  for (const Operand& handle : step.operands) {
    if (!wait_for(handle.name)) {
      handle.origin.fail(
          fmt::format("no isend, irecv or async collective of {} is pending on these ranks", in_quotes(handle.name)));
    }
    if (!step.outputs.empty()) results.push_back(lowering_.identity(read(handle), nullptr, BackwardAs::Identity));
  }
  return results;
}

void ProgramLowering::backward(const Step& step, bool accumulates) {
  // The earlier stages of a pipeline have no loss, and start from the gradients that they are sent.
  const Ranks holders = names_.holders(step.operands[0].name);
  const Values operands = [&] {
    const OnRanks seeded(code_, holders->empty() ? code_.ranks : holders);
    return read(step.operands);
  }();
  left_gradients_unchecked_ = false;
  const Ranks takers = code_.ranks;
  for (const auto& [leaf, gradient] :
       lowering_.backward(operands[0], operands.size() > 1 ? operands[1] : nullptr, leaves_)) {
    const OnRanks owners(code_, leaf->is_placed() ? holders_of(leaf) : local_leaves_.holders(leaf->name, leaf));
    if (code_.ranks->empty()) continue;
    outsiders_.note(gradient->name, leaf->is_placed() ? takers : code_.ranks, code_.ranks);
    left_gradients_unchecked_ = left_gradients_unchecked_ || !leaf->is_placed() || !operands[0]->is_placed();
    store_gradient(std::string(gradient->name), gradient, accumulates);
  }
}

void ProgramLowering::store_gradient(const std::string& name, const Value& gradient, bool accumulates) {
  const Ranks adding = accumulates ? names_.holders(name) : code_.world.nobody();
  if (const OnRanks fresh(code_, code_.world.minus(code_.ranks, adding)); !code_.ranks->empty()) bind(name, gradient);
  if (adding->empty()) return;
  const OnRanks others(code_, adding);
  bind(name, lowering_.accumulated(read(Operand{name}), gradient));
}

size_t ProgramLowering::leaf_number(const Operand& name) const {
  const auto found = std::ranges::find(leaf_names_, name.name);
  if (found != leaf_names_.end()) return found - leaf_names_.begin();
  name.origin.fail(
      fmt::format(R"(a gradient is by a floating tensor of "tensors", and {} is none)", in_quotes(name.name)));
}

}  // namespace shardsim::internal
