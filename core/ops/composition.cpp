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

/// A composition with its names resolved: values are numbered as a Tape numbers them.
class Wiring {
 public:
  Wiring(const std::string& name, std::shared_ptr<const Composition> composition)
      : composition_(std::move(composition)) {
    std::map<std::string, int> ids;
    int count = 0;
    const auto read = [&](const std::vector<std::string>& names) {
      Composer::Handles values;
      for (const std::string& wanted : names) {
        const auto found = ids.find(wanted);
        if (found == ids.end()) refuse("op {} reads {} before it is assigned", in_quotes(name), in_quotes(wanted));
        values.push_back({found->second});
      }
      return values;
    };
    for (const std::string& input : composition_->inputs) {
      if (!ids.emplace(input, count++).second) refuse("op {} names input {} twice", in_quotes(name), in_quotes(input));
    }
    for (const Composition::Call& call : composition_->calls) {
      operands_.push_back(read(call.inputs));
      for (const std::string& output : call.outputs) ids[output] = count++;
    }
    outputs_ = read(composition_->outputs);
  }

  const Composer::Handles& outputs() const { return outputs_; }

  /// `observe` is given each call, its operands and its results.
  template <class Observe>
  void run(Tape& tape, const Observe& observe) const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Composition::Call& call = composition_->calls[i];
      const Composer::Handles results = tape.run(*call.op, operands_[i], call.args);
      if (results.size() != call.outputs.size()) {
        refuse("{} gives {} result(s), but \"out\" names {}", call.op->name, results.size(), call.outputs.size());
      }
      observe(call, operands_[i], results);
    }
  }
  void run(Tape& tape) const {
    run(tape, [](const auto&... /*ignored*/) {});
  }

 private:
  std::shared_ptr<const Composition> composition_;
  std::vector<Composer::Handles> operands_;
  Composer::Handles outputs_;
};

}  // namespace

std::shared_ptr<const Op> compose(std::string name, Composition composition) {
  if (composition.inputs.empty() || composition.outputs.empty()) {
    refuse("op {} needs at least one input and one output", in_quotes(name));
  }
  int calls = 0;
  check_size(name, composition, 1, calls);
  auto op = std::make_shared<Op>();
  op->name = std::move(name);
  op->operands = composition.inputs;
  op->least_operands = op->most_operands = static_cast<int>(composition.inputs.size());
  op->composition = std::make_shared<const Composition>(std::move(composition));
  const auto wiring = std::make_shared<const Wiring>(op->name, op->composition);
  op->forward = [wiring](Operands inputs, const Args& /*args*/) {
    Tape tape(inputs);
    wiring->run(tape);
    return tape.tensors(wiring->outputs());
  };
  op->gradient = [wiring](const GradientCall& call) {
    Tape tape(call.inputs, call.wanted);
    wiring->run(tape);
    return tape.backward(wiring->outputs(), call.output_grads);
  };
  op->reduction_length = [wiring](const RuleCall& whole) {
    Tape tape(whole.inputs);
    int64_t terms = 1;
    wiring->run(tape, [&](const Composition::Call& call, const Composer::Handles& in, const Composer::Handles& out) {
      if (!call.op->reduction_length) return;
      terms = std::min(limits::elements,
                       terms + call.op->reduction_length({tape.tensors(in), tape.tensors(out), call.args}));
    });
    return terms;
  };
  return op;
}

}  // namespace shardsim::internal
