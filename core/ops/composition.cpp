#include "core/ops/composition.hpp"

#include <map>

#include "core/base/text.hpp"
#include "core/ops/tape.hpp"

namespace shardsim::internal {
namespace {

/// Of built-in ops, with nested compositions written out.
constexpr int most_calls = 10'000;

void check_size(const std::string& name, const Composition& composition, int depth, int& calls) {
  if (depth > limits::op_nesting)
    refuse("op {} nests past the limit of {} levels", in_quotes(name), limits::op_nesting);
  for (const Composition::Call& call : composition.calls) {
    if (call.op->composition) check_size(name, *call.op->composition, depth + 1, calls);
    if (++calls > most_calls) refuse("op {} is past the limit of {} calls in all", in_quotes(name), most_calls);
  }
}

/// Gives the outputs. `observe` is given each call, its operands and its results.
template <class Observe>
Composer::Handles run_on(Tape& tape, const Composition& body, const Observe& observe) {
  return body.interpret(tape.inputs(), [&](const Composition::Call& call, const Composer::Handles& operands) {
    Composer::Handles results = tape.run(*call.op, operands, call.args);
    observe(call, operands, results);
    return results;
  });
}

Composer::Handles run_on(Tape& tape, const Composition& body) {
  return run_on(tape, body, [](const auto&... /*ignored*/) {});
}

}  // namespace

Composition::Composition(std::string op_name, std::vector<std::string> input_names,
                         std::vector<std::string> output_names, std::vector<Call> body)
    : name(std::move(op_name)),
      inputs(std::move(input_names)),
      outputs(std::move(output_names)),
      calls(std::move(body)) {
  if (inputs.empty() || outputs.empty()) refuse("op {} needs at least one input and one output", in_quotes(name));
  int total = 0;
  check_size(name, *this, 1, total);

  std::map<std::string, int> numbers;
  int count = 0;
  const auto read = [&](const std::vector<std::string>& names) {
    Numbers found;
    for (const std::string& wanted : names) {
      if (!numbers.contains(wanted)) refuse("op {} reads {} before it is assigned", in_quotes(name), in_quotes(wanted));
      found.push_back(numbers[wanted]);
    }
    return found;
  };
  for (const std::string& input : inputs) {
    if (!numbers.emplace(input, count++).second)
      refuse("op {} names input {} twice", in_quotes(name), in_quotes(input));
  }
  for (const Call& call : calls) {
    operands_.push_back(read(call.inputs));
    for (const std::string& output : call.outputs) numbers[output] = count++;
  }
  results_ = read(outputs);
}

void Composition::check_result_count(const Call& call, size_t count) const {
  if (count == call.outputs.size()) return;
  refuse("{} gives {} result(s), but \"out\" names {}, inside {}", call.op->name, count, call.outputs.size(), name);
}

std::shared_ptr<const Op> compose(Composition composition) {
  const auto body = std::make_shared<const Composition>(std::move(composition));
  auto op = std::make_shared<Op>();
  op->name = body->name;
  op->operands = body->inputs;
  op->least_operands = op->most_operands = static_cast<int>(body->inputs.size());
  op->composition = body;
  op->forward = [body](Operands inputs, const Args& /*args*/) {
    Tape tape(inputs);
    return tape.tensors(run_on(tape, *body));
  };
  op->gradient = [body](const GradientCall& call) {
    Tape tape(call.inputs, call.wanted);
    return tape.backward(run_on(tape, *body), call);
  };
  op->formula = [body](const FormulaCall& whole) {
    int step = 0;
    return body->interpret(whole.inputs, [&](const Composition::Call& call, const Exprs& operands) {
      if (!call.op->formula)
        throw formula::NoFormula(fmt::format("it calls {}, a kernel with no formula", call.op->name));
      operands[0].formula->enter(fmt::format("{} (step {} of {})", call.op->name, ++step, body->name));
      return call.op->formula({operands, call.args, call.outputs.size()});
    });
  };
  op->reduction_length = [body](const RuleCall& whole) {
    Tape tape(whole.inputs);
    int64_t terms = 1;
    run_on(tape, *body, [&](const Composition::Call& call, const Composer::Handles& in, const Composer::Handles& out) {
      if (!call.op->reduction_length) return;
      terms = std::min(limits::elements,
                       terms + call.op->reduction_length({tape.tensors(in), tape.tensors(out), call.args}));
    });
    return terms;
  };
  return op;
}

}  // namespace shardsim::internal
