// Makes an op of each functor in core/tensor/functors.
#include "core/tensor/pointwise.hpp"

#include "core/ops/declaration.hpp"
#include "core/ops/narrow_dtypes.hpp"
#include "core/ops/signature.hpp"

namespace shardsim::internal {
namespace {

/// A call as a functor sees it.
struct FunctorCall {
  int functor;
  std::array<Input, functors::most_operands> slots;

  const FunctorInfo& info() const { return functor_table()[functor]; }
  Inputs inputs() const { return {slots.data(), static_cast<size_t>(info().arity)}; }
};

class Pointwise {
 public:
  Pointwise(int functor, std::vector<Signature::Slot> slots) : functor_(functor), slots_(std::move(slots)) {
    const auto is_checked = [](const Signature::Slot& slot) { return slot.type == "Mask" || slot.type == "Fill"; };
    has_checked_slot_ = std::ranges::any_of(slots_, is_checked);
    const std::span<const FunctorInfo> table = functor_table();
    for (int id = functor + 1; id < std::ssize(table); ++id) {
      if (table[id].spec.variant != nullptr && table[id].name() == table[functor].name()) variants_.push_back(id);
    }
  }

  /// Gives each parameter its number from `args`, or else the next tensor.
  FunctorCall resolve(Operands tensors, const Args& args) const {
    FunctorCall call{variant(tensors, args)};
    const FunctorInfo& info = call.info();
    const std::string_view name = info.name();
    size_t used = 0;
    int absent = 0;
    for (int i = 0; i < info.arity; ++i) {
      const Signature::Slot& slot = slots_[i];
      Input& input = call.slots[i];
      if (const auto* const number = std::get_if<Scalar>(&args.value(slot.name))) {
        input.number = *number;
      } else if (used < tensors.size()) {
        input.tensor = &tensors[used++];
      } else if (slot.stand_in && ++absent < info.arity - 1) {
        input.number = *slot.stand_in;
        input.promotes = false;
      } else {
        refuse("{} needs \"{}\", as a tensor in \"in\" or a number in \"args\"", name, slot.name);
      }
      if (has_checked_slot_) check_slot(name, slot, input, tensors[0]);
    }
    if (used < tensors.size()) refuse("{} is given an operand both in \"in\" and in \"args\"", name);
    if (std::ranges::any_of(tensors, is_narrow_integer, &Tensor::dtype)) narrow_numbers(call);
    return call;
  }

 private:
  static bool is_narrow_integer(DType dtype) { return dtype == DType::Int32 || is_small_integer(dtype); }

  /// In PyTorch, a number that stands for an operand of arithmetic or a comparison wraps round. Any other must fit.
  void narrow_numbers(FunctorCall& call) const {
    const FunctorInfo& info = call.info();
    const DType dtype = describe_call(info, call.inputs()).promoted;
    if (!is_narrow_integer(dtype) || info.spec.types == functors::Types::ToFloating) return;
    for (int i = 0; i < info.arity; ++i) {
      Input& input = call.slots[i];
      if (input.tensor != nullptr || !input.promotes) continue;
      const std::string_view name = slots_[i].name;
      if (info.name() == "where" || (name != "other" && name != "self"))
        check_fits(info.name(), name, input.number, dtype);
      if (input.dtype() == DType::Int64 && name != "exponent") input.number = wrapped(input.number.integer(), dtype);
    }
  }

  int variant(Operands tensors, const Args& args) const {
    for (const int id : variants_) {
      const std::string_view wanted = functor_table()[id].spec.variant;
      const auto* const word = std::get_if<std::string>(&args.value(slots_.back().name));
      if (word != nullptr ? *word == wanted : wanted == functors::by_numbers && tensors.size() == 1) return id;
    }
    return functor_;
  }

  static void check_slot(std::string_view op, const Signature::Slot& slot, const Input& input, const Tensor& self) {
    const std::string_view type = slot.type;
    if (type == "Mask" && input.dtype() != DType::Bool) {
      refuse("\"{}\" of {} must be bool, not {}", slot.name, op, describe(*input.tensor));
    }
    if (type != "Fill") return;
    if (input.tensor != nullptr && input.tensor->ndim() > 0) {
      refuse("\"{}\" of {} must be 0-dim, not {}", slot.name, op, describe(*input.tensor));
    }
    const double size = std::abs(input.number.real());
    if (self.dtype() == DType::Float16 && size > facts_of(self.dtype()).format.largest && std::isfinite(size)) {
      refuse("\"{}\" of {} overflows {}", slot.name, op, describe(self));
    }
  }

  int functor_;
  bool has_checked_slot_;
  std::vector<int> variants_;
  std::vector<Signature::Slot> slots_;
};

Tensors gradients(const FunctorCall& resolved, const GradientCall& call) {
  Tensors grads(call.inputs.size());
  for (int slot = 0; slot < resolved.info().arity; ++slot) {
    const Tensor* const tensor = resolved.slots[slot].tensor;
    if (tensor == nullptr) continue;
    const auto input = static_cast<size_t>(tensor - call.inputs.data());
    if (call.wanted[input])
      grads[input] = apply_gradient(resolved.functor, slot, call.output_grads[0], resolved.inputs());
  }
  return grads;
}

Expr pointwise_formula(const Pointwise& op, const FormulaCall& call) {
  Tensors outlines;
  std::ranges::transform(call.inputs, std::back_inserter(outlines), &Expr::outline);
  const FunctorCall resolved = op.resolve(outlines, call.args);
  std::vector<formula::Argument> arguments;
  for (const Input& input : resolved.inputs()) {
    arguments.push_back(input.tensor != nullptr ? formula::Argument(call.inputs[input.tensor - outlines.data()])
                                                : input);
  }
  return formula::map(resolved.functor, arguments);
}

/// Turns the functor's traits, which count numbers among its operands, into rules over the tensors.
class TraitRules {
 public:
  TraitRules(const FunctorCall& call, RuleSet& rules) : call_(call), rules_(rules) {}

  void add(const functors::Traits& traits) {
    for (const OperandSet set : traits.linear) {
      // A number that is not zero makes it affine, and an average still passes.
      if (numbers_are(set, 0)) rules_.pass(tensors(set), Reduction::Sum);
      rules_.pass(tensors(set), Reduction::Avg);
    }
    rules_.pass(tensors(traits.keeps_max), Reduction::Max);
    rules_.pass(tensors(traits.keeps_min), Reduction::Min);
    if (numbers_are(traits.keeps_product, 1)) rules_.pass(tensors(traits.keeps_product), Reduction::Product);
    // An integer's piece may be its lowest or highest value, which arithmetic would wrap.
    if (!is_floating(rules_.outputs[0].dtype()) && (traits.keeps_max | traits.keeps_min) == 0) return;
    const Placement max = Placement::partial(Reduction::Max);
    const Placement min = Placement::partial(Reduction::Min);
    for (int slot = 0; slot < functors::most_operands; ++slot) {
      if (traits.slopes[slot] == 0) continue;
      const OperandSet operand = tensors(functors::first << static_cast<unsigned>(slot));
      rules_.pass(operand, max, traits.slopes[slot] > 0 ? max : min);
      rules_.pass(operand, min, traits.slopes[slot] > 0 ? min : max);
    }
  }

 private:
  OperandSet tensors(OperandSet slots) const {
    OperandSet set = 0;
    for (const Input& input : call_.inputs()) {
      if ((slots & 1U) != 0 && input.tensor != nullptr)
        set |= 1U << static_cast<unsigned>(input.tensor - rules_.inputs.data());
      slots >>= 1U;
    }
    return set;
  }

  bool numbers_are(OperandSet slots, double value) const {
    for (const Input& input : call_.inputs()) {
      if ((slots & 1U) != 0 && input.tensor == nullptr && input.number.real() != value) return false;
      slots >>= 1U;
    }
    return true;
  }

  const FunctorCall& call_;
  RuleSet& rules_;
};

std::vector<AxisRule> pointwise_rules(const Op& op, const FunctorCall& resolved, const RuleCall& call) {
  RuleSet set(op, call);
  set.shard_pointwise();
  const FunctorInfo& info = resolved.info();
  if (info.traits != nullptr) TraitRules(resolved, set).add(info.traits(describe_call(info, resolved.inputs())));
  return std::move(set.rules);
}

}  // namespace

void declare_pointwise(Catalog& catalog) {
  for (int id = 0; id < std::ssize(functor_table()); ++id) {
    const FunctorInfo& info = functor_table()[id];
    if (info.spec.variant != nullptr) continue;
    Signature signature(info.spec.signature);
    const auto self = std::make_shared<const Pointwise>(id, std::move(signature.slots));
    Op& op = catalog.ops.emplace_back(std::move(signature.op));
    op.pointwise = true;
    op.forward = [self](Operands inputs, const Args& args) {
      const FunctorCall call = self->resolve(inputs, args);
      return list_of(apply_functor(call.functor, call.inputs()));
    };
    op.formula = [self](const FormulaCall& call) { return Exprs{pointwise_formula(*self, call)}; };
    op.rules = [self, &op](const RuleCall& call) {
      return pointwise_rules(op, self->resolve(call.inputs, call.args), call);
    };
    if (!info.has_gradient) continue;
    op.gradient = [self](const GradientCall& call) { return gradients(self->resolve(call.inputs, call.args), call); };
  }
}

}  // namespace shardsim::internal
