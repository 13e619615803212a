#include "core/proof/prover.hpp"

#include <fmt/format.h>

#include "core/layout/layout.hpp"
#include "core/proof/wording.hpp"

namespace shardsim::internal::proof {
namespace {

constexpr size_t most_size_cases = 128;

Placements along(const std::vector<Placements>& tensors, size_t mesh_dim) {
  Placements placements;
  placements.reserve(tensors.size());
  for (const Placements& tensor : tensors) placements.push_back(tensor[mesh_dim]);
  return placements;
}

bool any_placement(const std::vector<Placements>& tensors, const auto& test) {
  return std::ranges::any_of(tensors, [&](const Placements& tensor) { return std::ranges::any_of(tensor, test); });
}

bool has_shards(const Rule& rule) {
  return any_placement(rule.inputs, &Placement::is_shard) || any_placement(rule.outputs, &Placement::is_shard);
}

/// Whether a size that this case takes to be 1 is sharded. Only a single rank then has no empty shard.
bool shards_a_lone_element(const Subject& subject, const formula::Formula& formula, const Rule& rule) {
  for (size_t i = 0; i < rule.inputs.size(); ++i) {
    const Placement& placement = rule.inputs[i][0];
    if (rule.inputs[i].size() == 1 && placement.is_shard() && formula.equations[i].extents[placement.dim] == 1 &&
        std::holds_alternative<std::string>(subject.operands[i].shape[placement.dim])) {
      return true;
    }
  }
  return false;
}

bool has_sharded_dims(const formula::Formula& formula, const Rule& rule) {
  for (size_t i = 0; i < rule.outputs.size(); ++i) {
    const int ndim = formula.equations[formula.outputs[i]].ndim;
    const auto is_missing = [&](const Placement& one) {
      return one.is_shard() && (one.dim >= ndim || one.dim < -ndim);
    };
    if (std::ranges::any_of(rule.outputs[i], is_missing)) return false;
  }
  return true;
}

}  // namespace

void Prover::write_cases(const formula::SizeCase& assumed, size_t outputs, Cases& cases) const {
  if (cases.all.size() >= most_size_cases) throw formula::NoFormula("too many of its sizes may or may not be 1");
  auto formula = std::make_unique<formula::Formula>(assumed);
  formula::Exprs operands;
  for (const Subject::Operand& operand : subject_.operands) {
    formula::Extents shape;
    for (const auto& size : operand.shape) {
      const auto* const name = std::get_if<std::string>(&size);
      shape.push_back(name != nullptr ? formula->size_called(*name) : std::get<int64_t>(size));
    }
    operands.push_back(formula->add_operand(std::move(shape), operand.dtype));
  }
  try {
    for (const formula::Expr output : subject_.write(operands, outputs)) formula->outputs.push_back(output.id);
    if (formula->outputs.size() != outputs) throw formula::NoFormula("the number of its outputs depends on a size");
    cases.all.push_back({std::move(formula), {}});
  } catch (const formula::UndecidedSize& undecided) {
    for (const bool is_one : {false, true}) {
      formula::SizeCase decided = assumed;
      decided[undecided.name] = is_one;
      write_cases(decided, outputs, cases);
    }
  }
}

Prover::Cases& Prover::cases(size_t outputs) {
  const auto [entry, is_new] = cases_.try_emplace(outputs);
  Cases& cases = entry->second;
  if (!subject_.write) cases.failure = "it is a kernel, which has no formula";
  if (!is_new || !subject_.write) return cases;
  try {
    write_cases({}, outputs, cases);
  } catch (const formula::NoFormula& reason) {
    cases = {{}, reason.what()};
  } catch (const Refusal& refusal) {
    cases = {{}, fmt::format("its formula cannot be written for every size: {}", refusal.what())};
  } catch (const std::out_of_range&) {
    cases = {{}, "the number of dimensions of a tensor in it depends on a size"};
  }
  return cases;
}

const FormulaBounds& Prover::bounds(Case& one, const Rule& rule) const {
  constexpr char whole = 'w';
  constexpr char norm = 'n';
  constexpr char free = 'f';
  std::string key;
  for (size_t i = 0; i < rule.inputs.size(); ++i) {
    const auto partial = std::ranges::find_if(rule.inputs[i], [](const Placement& own) { return own.is_partial(); });
    const bool keeps_bounds = partial == rule.inputs[i].end() || subject_.operands[i].bounds_its_pieces;
    key += keeps_bounds && std::isfinite(subject_.operands[i].low)                    ? whole
           : partial != rule.inputs[i].end() && partial->reduction == Reduction::Norm ? norm
                                                                                      : free;
  }
  if (const auto known = one.bounds.find(key); known != one.bounds.end()) return known->second;
  std::vector<ElementBounds> operands;
  for (const Subject::Operand& operand : subject_.operands) {
    const char kind = key[operands.size()];
    operands.push_back(operand.dtype == DType::Bool ? ElementBounds{0, 1}
                       : kind == whole              ? ElementBounds{operand.low, operand.high}
                                                    : ElementBounds{kind == norm ? 0 : -HUGE_VAL});
  }
  return one.bounds[key] = bounds_of(*one.formula, std::move(operands), true);
}

Prover::Attempt Prover::attempt(Case& one, const Rule& rule, Condition condition, bool keeps_standings) const {
  Attempt result{one.formula.get(), {}, {}};
  if (condition != Condition::Always && shards_a_lone_element(subject_, *one.formula, rule) &&
      has_sharded_dims(*one.formula, rule)) {
    return result;
  }
  Derivation derivation(*one.formula, bounds(one, rule), {condition, subject_.is_given_shape});
  for (size_t mesh_dim = 0; mesh_dim < rule.inputs[0].size() && !result.obstacle; ++mesh_dim) {
    const Placements outputs = along(rule.outputs, mesh_dim);
    try {
      result.obstacle = derivation.follow(along(rule.inputs, mesh_dim), outputs);
    } catch (const formula::NoFormula&) {
      result.obstacle = Obstacle{static_cast<int>(derivation.standings().size()) - 1, "its sizes overflow"};
    }
    for (size_t i = 0; i < outputs.size() && !result.obstacle; ++i) result.obstacle = derivation.check(i, outputs[i]);
    if (keeps_standings) result.standings.push_back(derivation.standings());
  }
  return result;
}

bool Prover::holds_in_every_case(const Rule& rule, Condition condition) {
  std::vector<Case>& all = cases(rule.outputs.size()).all;
  const auto is_hindered = [&](Case& one) { return attempt(one, rule, condition, false).obstacle.has_value(); };
  return !all.empty() && std::ranges::none_of(all, is_hindered);
}

/// A fixed size of 4 has no empty shard on 1, 2 or 4 ranks alone, and all of those divide it.
bool Prover::is_even_where_nonempty(const Rule& rule) {
  constexpr int64_t most_counts = 1 << 12;
  const std::vector<Case>& all = cases(rule.outputs.size()).all;
  if (rule.inputs[0].size() != 1 || all.size() != 1) return false;
  const formula::Formula& formula = *all[0].formula;
  std::vector<std::pair<int64_t, Placement>> shards;
  for (size_t i = 0; i < rule.inputs.size() + rule.outputs.size(); ++i) {
    const size_t output = i - rule.inputs.size();
    const Placement& placement = (i < rule.inputs.size() ? rule.inputs[i] : rule.outputs[output])[0];
    const formula::Equation& tensor = formula.equations[i < rule.inputs.size() ? i : formula.outputs[output]];
    if (!placement.is_shard()) continue;
    const formula::Extent& size = tensor.extents[wrap_dim(placement.dim, tensor.ndim)];
    if (!size.is_fixed()) return false;
    shards.emplace_back(size.number(), Placement::shard(0, placement.split_factor));
  }
  const int64_t least = std::ranges::min(shards, {}, [](const auto& shard) { return shard.first; }).first;
  for (int64_t ranks = 2; ranks <= std::min(least, most_counts); ++ranks) {
    const auto all_meet = [&](Condition condition) {
      return std::ranges::all_of(
          shards, [&](const auto& shard) { return Layout({ranks}, {shard.first}, {shard.second}).meets(condition); });
    };
    if (all_meet(Condition::Nonempty) && !all_meet(Condition::Even)) return false;
  }
  return least <= most_counts;
}

std::optional<Condition> Prover::prove(const Rule& rule) {
  if (cases(rule.outputs.size()).all.empty()) {
    return subject_.write && is_trivial(rule) ? std::optional(Condition::Always) : std::nullopt;
  }
  if (holds_in_every_case(rule, Condition::Always)) return Condition::Always;
  if (!has_shards(rule)) return std::nullopt;
  if (holds_in_every_case(rule, Condition::Nonempty)) return Condition::Nonempty;
  if (!holds_in_every_case(rule, Condition::Even)) return std::nullopt;
  return is_even_where_nonempty(rule) ? Condition::Nonempty : Condition::Even;
}

std::vector<std::string> Prover::operand_names() const {
  std::vector<std::string> names;
  names.reserve(subject_.operands.size());
  for (const Subject::Operand& operand : subject_.operands) names.push_back(operand.name);
  return names;
}

std::string Prover::proof(const Rule& rule, Condition condition) {
  std::vector<Case>& all = cases(rule.outputs.size()).all;
  if (all.empty()) return word_trivial_proof(rule);
  const bool needs_even = !holds_in_every_case(rule, condition);
  const Attempt found = attempt(all[0], rule, needs_even ? Condition::Even : condition, true);
  std::string text = Wording(*found.formula, operand_names()).steps(rule, found.standings);
  if (needs_even) text += "At these sizes, each rank count that leaves no shard empty makes them even.\n";
  if (all.size() > 1)
    text += fmt::format("The cases in which a size is 1 ({} more) are derived alike{}.\n", all.size() - 1,
                        condition == Condition::Always ? "" : ", or leave a shard empty");
  return text + word_scope(condition);
}

Hindrance Prover::hindrance(const Rule& rule, Condition condition) {
  Cases& known = cases(rule.outputs.size());
  for (Case& one : known.all) {
    const Attempt found = attempt(one, rule, condition, true);
    if (!found.obstacle) continue;
    const formula::Formula& formula = *found.formula;
    const Obstacle& obstacle = *found.obstacle;
    Hindrance result{Wording(formula, operand_names()).obstacle(obstacle, found.standings.back()), obstacle.index >= 0};
    if (rule.inputs[0].size() > 1)
      result.text += fmt::format(", along mesh dimension {} at some of its sizes", found.standings.size() - 1);
    std::vector<bool> is_read(obstacle.equation + 1);
    is_read.back() = true;
    for (int id = obstacle.equation; id >= 0; --id) {
      if (!is_read[id]) continue;
      for (const formula::Read& read : formula.equations[id].reads) is_read[read.source] = true;
      if (formula.equations[id].kind == formula::Equation::Kind::Reshape && result.is_about_sizes) {
        const std::optional<Sharing>& sharing = found.standings.back()[id].sharing;
        if (id == obstacle.equation || (sharing && sharing->blocks * sharing->run != 1)) result.needs_real_sizes = true;
      }
      if (id >= std::ssize(subject_.operands)) continue;
      result.operands.push_back(id);
      for (const Placement& placement : rule.inputs[id]) {
        const auto* const name =
            placement.is_shard() ? std::get_if<std::string>(&subject_.operands[id].shape[placement.dim]) : nullptr;
        if (name != nullptr && std::ranges::count(result.sizes, *name) == 0) result.sizes.push_back(*name);
      }
    }
    return result;
  }
  return {known.all.empty() ? known.failure
                            : "a trial that overflows, or that the formula does not describe, breaks it"};
}

}  // namespace shardsim::internal::proof
