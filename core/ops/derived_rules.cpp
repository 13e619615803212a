#include "core/ops/derived_rules.hpp"

#include <numeric>

#include "core/proof/derivation.hpp"

namespace shardsim::internal {
namespace {

using proof::Relation;

/// The indices of a formula, in sets that plain reads tie together.
class TiedIndices {
 public:
  explicit TiedIndices(const formula::Formula& formula) {
    for (const formula::Equation& equation : formula.equations) {
      firsts_.push_back(static_cast<int>(parents_.size()));
      parents_.resize(parents_.size() + equation.extents.size());
      std::iota(parents_.begin() + firsts_.back(), parents_.end(), firsts_.back());
      for (const formula::Read& read : equation.reads) {
        for (int d = 0; d < std::ssize(read.subscripts); ++d) {
          if (read.subscripts[d].kind != formula::Subscript::Kind::Plain) continue;
          parents_[set_of(static_cast<int>(firsts_.size()) - 1, read.subscripts[d].index)] = set_of(read.source, d);
        }
      }
    }
  }

  int set_of(int equation, int index) const {
    int at = firsts_[equation] + index;
    while (parents_[at] != at) at = parents_[at];
    return at;
  }

 private:
  std::vector<int> firsts_;
  std::vector<int> parents_;
};

std::optional<Placement> placement_of(const proof::Standing& standing) {
  const auto [kind, power, order] = standing.relation;
  if (power != 0)
    return standing.relation == Relation{Relation::Kind::Sum, 1} ? std::optional(Placement::partial(Reduction::Avg))
                                                                 : std::nullopt;
  switch (kind) {
    case Relation::Kind::Copy:
      return standing.sharing ? Placement::shard(standing.sharing->dim) : Placement::replicate();
    case Relation::Kind::Sum:
      return Placement::partial();
    case Relation::Kind::Masked:
      return Placement::partial(Reduction::Masked);
    case Relation::Kind::Max:
      return Placement::partial(Reduction::Max);
    case Relation::Kind::Min:
      return Placement::partial(Reduction::Min);
    case Relation::Kind::Product:
      return Placement::partial(Reduction::Product);
    case Relation::Kind::Norm:
      return Placement::norm(order);
    case Relation::Kind::Unknown:
      break;
  }
  return std::nullopt;
}

bool can_be(DType dtype, const Placement& partial) {
  if (partial.reduction == Reduction::Max || partial.reduction == Reduction::Min || is_floating(dtype)) return true;
  return dtype != DType::Bool && (partial.reduction == Reduction::Sum || partial.reduction == Reduction::Product);
}

class RuleDeriver {
 public:
  RuleDeriver(const formula::Formula& formula, const RuleCall& call)
      : formula_(formula),
        call_(call),
        count_(static_cast<int>(call.inputs.size())),
        bounds_(proof::bounds_of(formula, std::vector<proof::ElementBounds>(count_), false)) {
    for (const Reduction reduction :
         {Reduction::Sum, Reduction::Avg, Reduction::Max, Reduction::Min, Reduction::Product}) {
      partials_.push_back(Placement::partial(reduction));
    }
    partials_.push_back(Placement::norm(2));
    for (const formula::Equation& equation : formula.equations) {
      if (equation.kind == formula::Equation::Kind::Fold && equation.number)
        partials_.back() = Placement::norm(equation.number->real());
    }
  }

  std::vector<AxisRule> derive() {
    add_shards();
    add_partials();
    return std::move(rules_);
  }

 private:
  std::optional<Placements> outputs_from(const Placements& inputs, Condition condition) const {
    proof::Derivation derivation(formula_, bounds_, {.condition = condition, .is_for_propagation = true});
    if (derivation.follow(inputs, {})) return std::nullopt;
    Placements outputs;
    for (const int id : formula_.outputs) {
      const std::optional<Placement> placement = placement_of(derivation.standings()[id]);
      if (!placement || derivation.check(outputs.size(), *placement)) return std::nullopt;
      outputs.push_back(*placement);
    }
    return outputs;
  }

  bool add_under_some_condition(const Placements& inputs) {
    for (const Condition condition : {Condition::Always, Condition::Nonempty, Condition::Even}) {
      std::optional<Placements> outputs = outputs_from(inputs, condition);
      if (!outputs || outputs->back().is_replicate()) continue;
      rules_.push_back({inputs, std::move(*outputs), condition});
      return true;
    }
    return false;
  }

  void add_shards() {
    const TiedIndices tied(formula_);
    std::vector<int> sets;
    const auto add_sets_of = [&](int equation) {
      for (int d = 0; d < formula_.equations[equation].ndim; ++d) {
        if (std::ranges::count(sets, tied.set_of(equation, d)) == 0) sets.push_back(tied.set_of(equation, d));
      }
    };
    add_sets_of(formula_.outputs.back());
    for (int i = 0; i < count_; ++i) add_sets_of(i);
    for (const int set : sets) {
      Placements inputs(count_);
      for (int i = 0; i < count_; ++i) {
        for (int d = 0; d < call_.inputs[i].ndim(); ++d) {
          if (tied.set_of(i, d) == set) inputs[i] = Placement::shard(d);
        }
      }
      if (std::ranges::none_of(inputs, &Placement::is_shard) || add_under_some_condition(inputs)) continue;
      // What is added to a sum over shards must be a sum too.
      for (int i = 0; i < count_; ++i) {
        if (inputs[i].is_shard() || !can_be(call_.inputs[i].dtype(), Placement::partial())) continue;
        inputs[i] = Placement::partial();
        if (add_under_some_condition(inputs)) break;
        inputs[i] = Placement::replicate();
      }
    }
  }

  /// Those in which the operands that `takes` picks are all one Partial.
  std::vector<AxisRule> partial_rules(const auto& takes) const {
    std::vector<AxisRule> rules;
    for (const Placement& partial : partials_) {
      Placements inputs(count_);
      bool fits = partial.reduction != Reduction::Norm || partial.order > 0;
      for (int i = 0; i < count_; ++i) {
        if (takes(i)) inputs[i] = partial;
        fits = fits && (!takes(i) || can_be(call_.inputs[i].dtype(), partial));
      }
      const std::optional<Placements> outputs = fits ? outputs_from(inputs, Condition::Always) : std::nullopt;
      const auto is_kept = [&](const Placement& output) {
        return output == partial || (output.is_replicate() && partial.reduction != Reduction::Norm);
      };
      if (outputs && std::ranges::all_of(*outputs, is_kept)) rules.push_back({std::move(inputs), *outputs});
    }
    return rules;
  }

  void add_partials() {
    std::vector<AxisRule> of_all = partial_rules([](int /*operand*/) { return true; });
    if (!of_all.empty() || count_ > functors::most_operands) {
      std::ranges::move(of_all, std::back_inserter(rules_));
      return;
    }
    // A set is tried after all that hold it, and is then put in its place among the others.
    std::map<unsigned, std::vector<AxisRule>> by_set;
    for (unsigned set = (1U << static_cast<unsigned>(count_)) - 2; set > 0; --set) {
      if (std::ranges::any_of(by_set, [&](const auto& larger) { return (set & ~larger.first) == 0; })) continue;
      std::vector<AxisRule> rules =
          partial_rules([&](int operand) { return (set >> static_cast<unsigned>(operand) & 1U) != 0; });
      if (!rules.empty()) by_set.emplace(set, std::move(rules));
    }
    for (auto& [set, rules] : by_set) std::ranges::move(rules, std::back_inserter(rules_));
  }

  const formula::Formula& formula_;
  const RuleCall& call_;
  int count_;
  proof::FormulaBounds bounds_;
  Placements partials_;
  std::vector<AxisRule> rules_;
};

}  // namespace

void write_formula(formula::Formula& formula, const Op& op, const RuleCall& call) {
  Exprs operands;
  operands.reserve(call.inputs.size());
  for (const Tensor& input : call.inputs) {
    operands.push_back(formula.add_operand({input.shape().begin(), input.shape().end()}, input.dtype()));
  }
  for (const Expr output : op.formula({operands, call.args, call.outputs.size()})) formula.outputs.push_back(output.id);
}

std::vector<AxisRule> derive_rules(const Op& op, const RuleCall& call) {
  formula::Formula formula;
  try {
    write_formula(formula, op, call);
  } catch (const formula::NoFormula&) {
    return {};
  } catch (const Refusal&) {
    // The op has accepted the call, so this is a term of the formula with more dimensions than a tensor may have.
    return {};
  }
  return RuleDeriver(formula, call).derive();
}

}  // namespace shardsim::internal
