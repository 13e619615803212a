#pragma once

#include <functional>

#include "sim/runtime/held_messages.hpp"
#include "sim/runtime/names.hpp"
#include "sim/runtime/outsiders.hpp"
#include "sim/runtime/step_lowering.hpp"

namespace shardsim::internal {

/// Lowers a program's steps, which refer to tensors and messages by name.
class ProgramLowering {
 public:
  /// `on_named` is shown each result and gradient, once it has its name.
  ProgramLowering(Code& code, Lowering& lowering, StepLowering& steps, std::function<void(const Value&)> on_named)
      : code_(code),
        lowering_(lowering),
        steps_(steps),
        on_named_(std::move(on_named)),
        names_(code, lowering),
        local_leaves_(code, lowering),
        held_(code.world),
        outsiders_(code.world) {}

  void declare(const std::string& name, const Value& value);
  /// Ends an iteration: no gradient passes back into it. Each of `leaves` must then be renewed.
  void cut_history();
  void renew_leaf(size_t number);
  /// This iteration's tensors that require a gradient, in the order of their declaration.
  const Values& leaves() const { return leaves_; }

  /// Gives the step's results, or the tensors that it checks. It is written for the ranks `asked`, and the current ones
  /// are its takers among those.
  Values lower(const Step& step, Ranks asked);
  /// Whether the last backward gave gradients that nothing has compared.
  bool left_gradients_unchecked() const { return left_gradients_unchecked_; }
  /// The place among `leaves` of the one that was declared under this name. Throws InputError if there is none.
  size_t leaf_number(const Operand& name) const;

  /// Throws InputError if some rank has no such tensor, and Fault if it is still on its way.
  Value read(const Operand& operand);
  /// The same, but a placed tensor may also be on a mesh that leaves out some of the current ranks.
  Value read_from_any_mesh(const Operand& operand);
  const Names& names() const { return names_; }
  const Outsiders& outsiders() const { return outsiders_; }

 private:
  Values read(const std::vector<Operand>& operands);
  Values lower_on_takers(const Step& step);
  /// Of the current ranks, those that the value's mesh has.
  Ranks holders_of(const Value& value) const;
  Values wait(const Step& step);
  /// False if nothing is held under the name.
  bool wait_for(const std::string& name);
  void backward(const Step& step, bool accumulates);
  void store_gradient(const std::string& name, const Value& gradient, bool accumulates);
  void bind(const std::string& name, const Value& value);

  Code& code_;
  Lowering& lowering_;
  StepLowering& steps_;
  std::function<void(const Value&)> on_named_;
  Names names_;
  /// Each name's latest `leaf` step, even if the name has since gone to another tensor. Only that sets NAME.grad.
  Names local_leaves_;
  HeldMessages held_;
  Outsiders outsiders_;
  Values leaves_;
  std::vector<std::string> leaf_names_;
  bool left_gradients_unchecked_ = false;
};

}  // namespace shardsim::internal
