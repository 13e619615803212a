#include "core/ops/declaration.hpp"

#include "core/ops/derived_rules.hpp"
#include "core/ops/signature.hpp"
#include "core/ops/tape.hpp"

namespace shardsim::internal {

Declaration& Declaration::forward(Tensor (*function)(Operands, const Args&)) {
  op_->forward = [function](Operands inputs, const Args& args) { return list_of(function(inputs, args)); };
  return *this;
}

Declaration& Declaration::forward(Tensors (*function)(Operands, const Args&)) {
  op_->forward = function;
  return *this;
}

Declaration& Declaration::gradient(Tensor (*function)(const GradientCall&, size_t)) {
  op_->gradient = [function](const GradientCall& call) {
    Tensors grads(call.inputs.size());
    for (size_t i = 0; i < grads.size(); ++i) {
      if (call.wanted[i]) grads[i] = cast(function(call, i), call.inputs[i].dtype());
    }
    return grads;
  };
  return *this;
}

Declaration& Declaration::gradient(Tensor (*function)(const Tensor&, const Tensor&, const Args&)) {
  op_->gradient = [function](const GradientCall& call) {
    Tensors grads(call.inputs.size());
    if (call.wanted[0])
      grads[0] = cast(function(call.inputs[0], call.output_grads[0], call.args), call.inputs[0].dtype());
    return grads;
  };
  return *this;
}

Declaration& Declaration::placed_gradient(Term (*definition)(const Term&, const Term&, const Term&, const Args&)) {
  const auto placed = [definition](Composer& composer, Composer::Handle input, Composer::Handle output,
                                   Composer::Handle output_grad, const Args& args) {
    const Term x = Term(composer, input).reduced();
    return definition(x, Term(composer, output).reduced(), Term(composer, output_grad).reduced(), args)
        .to(x.dtype())
        .value();
  };
  op_->placed_gradient = placed;
  op_->gradient = [placed](const GradientCall& call) {
    if (!call.wanted[0]) return Tensors(1);
    Tape tape(std::array{call.inputs[0], call.outputs[0], call.output_grads[0]});
    return list_of(tape.tensor(placed(tape, {0}, {1}, {2}, call.args)));
  };
  return *this;
}

Declaration& Declaration::defined_by(Definition definition) {
  op_->forward = [definition](Operands inputs, const Args& args) {
    Tape tape(inputs);
    return list_of(tape.tensor(definition(terms_of(tape, tape.inputs()), args).value()));
  };
  op_->gradient = [definition](const GradientCall& call) {
    Tape tape(call.inputs, call.wanted);
    const Term output = definition(terms_of(tape, tape.inputs()), call.args);
    return tape.backward({output.value()}, call);
  };
  return *this;
}

Declaration& Declaration::decompose(Test helps, Definition definition) {
  op_->decompose = [helps, definition](Composer& composer, const Composer::Handles& inputs,
                                       const Args& args) -> std::optional<Composer::Handles> {
    const Terms terms = terms_of(composer, inputs);
    if (!helps(terms, args)) return std::nullopt;
    return Composer::Handles{definition(terms, args).value()};
  };
  return *this;
}

Declaration& Declaration::formula(Expr (*function)(const Exprs&, const Args&)) {
  return formula([function](const FormulaCall& call) { return Exprs{function(call.inputs, call.args)}; });
}

Declaration& Declaration::formula(std::function<Exprs(const FormulaCall&)> function) {
  op_->formula = std::move(function);
  if (!op_->rules && !op_->only_reshapes)
    op_->rules = [op = op_](const RuleCall& call) { return derive_rules(*op, call); };
  return *this;
}

Declaration& Declaration::rules(void (*function)(RuleSet&)) {
  op_->rules = [function, op = op_](const RuleCall& call) {
    RuleSet set(*op, call);
    function(set);
    return std::move(set.rules);
  };
  return *this;
}

Declaration& Declaration::reduction_length(int64_t (*function)(const RuleCall&)) {
  op_->reduction_length = [function](const RuleCall& call) { return std::max<int64_t>(function(call), 1); };
  return *this;
}

Declaration Catalog::add(std::string_view signature) { return Declaration(ops.emplace_back(Signature(signature).op)); }

void require_floating(std::string_view op, const Tensor& x) {
  if (!is_floating(x.dtype())) refuse("{} takes only floats, not {}", op, describe(x));
}

bool named_dim_is_sharded(const Terms& inputs, const Args& args) {
  return inputs[0].is_sharded(named_dims(inputs[0].shape(), args));
}

int64_t named_count(const RuleCall& call) {
  return count_over(call.inputs[0].shape(), named_dims(call.inputs[0].shape(), call.args));
}

Term realigned(const Term& reduced, const Term& x, const Args& args) {
  Term result = reduced;
  if (reduced.ndim() == 0 || reduced.ndim() == x.ndim()) return result;
  for (const int64_t dim : named_dims(x.shape(), args)) result = result.along("unsqueeze", static_cast<int>(dim));
  return result;
}

}  // namespace shardsim::internal
