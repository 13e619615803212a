#include "core/proof/derivation.hpp"

#include "core/tensor/pointwise.hpp"

namespace shardsim::internal::proof {
namespace {

using formula::Equation;
using formula::Read;
using formula::Subscript;

bool has_bit(uint32_t set, int bit) { return (set >> static_cast<unsigned>(bit) & 1U) != 0; }

const char* why_whole(const Equation& equation, Subscript::Kind kind) {
  if (kind == Subscript::Kind::First) return "it reads a sharded dimension of size 1, which only one rank has";
  if (kind == Subscript::Kind::LookedUp) return "it looks up positions in a sharded dimension";
  if (kind == Subscript::Kind::Computed) return "it works out positions in a sharded dimension";
  return equation.kind == Equation::Kind::Requirement ? "the op depends on the size of a sharded dimension"
                                                      : "it needs the whole of a sharded dimension";
}

}  // namespace

std::optional<Sharing> Derivation::sharing_of(const Placement& placement, int equation) const {
  if (!placement.is_shard()) return std::nullopt;
  return Sharing{placement.dim + (placement.dim < 0 ? formula_.equations[equation].ndim : 0), placement.split_factor,
                 1};
}

std::optional<Obstacle> Derivation::follow(const Placements& inputs, const Placements& outputs) {
  for (size_t id = 0; id < standings_.size(); ++id) {
    if (standings_[id].index < 0) continue;
    shared_before_[id] |= 1U << static_cast<unsigned>(standings_[id].index);
    has_shared_before_ = true;
  }
  local_sizes_.begin_mesh_dim();
  standings_.clear();
  standings_.reserve(formula_.equations.size());
  for (int id = 0; id < std::ssize(formula_.equations); ++id) {
    const Equation& equation = formula_.equations[id];
    Standing& standing = standings_.emplace_back();
    if (equation.kind == Equation::Kind::Operand) {
      standing.relation = as_order_for_bools(relation_of(inputs[id]), equation.dtype);
      standing.sharing = sharing_of(inputs[id], id);
      standing.index = standing.sharing ? standing.sharing->dim : -1;
      continue;
    }
    if (is_given_shape(id) && !outputs.empty()) standing.sharing = sharing_of(outputs[0], id);
    if (standing.sharing && (standing.sharing->dim < 0 || standing.sharing->dim >= equation.ndim)) {
      return Obstacle{id, "it lacks the dimension that the rule shards"};
    }
    std::optional<Obstacle> obstacle =
        equation.kind == Equation::Kind::Reshape ? follow_reshape(id, inputs, outputs) : align(id, standing.sharing);
    if (obstacle) return obstacle;
    if (standing.sharing) standing.index = standing.sharing->dim;
    if (standing.index >= equation.ndim) standing.sharing.reset();
    obstacle = find_refusal(id);
    if (obstacle) return obstacle;
    conclude(id);
  }
  return std::nullopt;
}

/// Finds the one index that is shared out, which every read must then have its share of.
std::optional<Obstacle> Derivation::align(int id, std::optional<Sharing>& shared) const {
  const Equation& equation = formula_.equations[id];
  const bool is_told_its_share = shared.has_value();
  for (const Read& read : equation.reads) {
    const std::optional<Sharing>& own = standings_[read.source].sharing;
    if (!own) continue;
    const Subscript& subscript = read.subscripts[own->dim];
    if (subscript.kind == Subscript::Kind::Unread) continue;
    if (subscript.kind != Subscript::Kind::Plain) {
      return Obstacle{id, why_whole(equation, subscript.kind), std::max(subscript.index, 0)};
    }
    const Sharing by_index{subscript.index, own->blocks, own->run};
    if (shared && *shared != by_index) return Obstacle{id, "its operands are not sharded alike", subscript.index};
    shared = by_index;
  }
  if (!shared) return std::nullopt;
  const int index = shared->dim;
  if (is_given_shape(id) ? !is_told_its_share : has_bit(equation.literal, index) && !premises_.is_for_propagation) {
    return Obstacle{id, "every rank asks for the whole size of {i}", index};
  }
  const bool broadcasts = equation.kind == Equation::Kind::Map || equation.kind == Equation::Kind::Move;
  for (const Read& read : equation.reads) {
    const std::optional<Sharing>& own = standings_[read.source].sharing;
    for (int d = 0; d < std::ssize(read.subscripts); ++d) {
      if (read.subscripts[d].index != index || (own && own->dim == d)) continue;
      if (broadcasts && formula_.equations[read.source].extents[d] == 1) continue;
      return Obstacle{id, "{i} is sharded in one operand and whole in another", index};
    }
  }
  return std::nullopt;
}

std::optional<Obstacle> Derivation::follow_reshape(int id, const Placements& inputs, const Placements& outputs) {
  const Equation& equation = formula_.equations[id];
  const int read = equation.reads[0].source;
  const std::optional<Sharing>& before = standings_[read].sharing;
  std::optional<Sharing>& after = standings_[id].sharing;
  const int dim = is_given_shape(id) ? (after ? after->dim : -1) : before ? equation.follows[before->dim] : -1;
  if (!before && dim < 0) return std::nullopt;
  if (!before || dim < 0)
    return Obstacle{id, "a rank asks for a shape that its elements do not fill", std::max(dim, 0)};

  // The rule's condition speaks of its inputs and outputs alone, so a dimension is even if it is as one of those is.
  const auto divides_evenly = [&](const formula::Extent& blocks) {
    for (size_t i = 0; i < inputs.size() + outputs.size(); ++i) {
      const bool is_input = i < inputs.size();
      const int tensor = is_input ? static_cast<int>(i) : formula_.outputs[i - inputs.size()];
      const std::optional<Sharing> even = sharing_of(is_input ? inputs[i] : outputs[i - inputs.size()], tensor);
      const Equation& other = formula_.equations[tensor];
      if (!even || even->dim < 0 || even->dim >= other.ndim || even->blocks != blocks) continue;
      if (tensor == id ? even->dim == dim : !has_shared_before_ && other.extents[even->dim] == equation.extents[dim]) {
        return true;
      }
    }
    return false;
  };
  const Equation& source = formula_.equations[read];
  const auto [reshaping, is_new] = reshapings_.try_emplace(
      id, formula::Extents(source.extents.begin(), source.extents.begin() + source.ndim), equation.extents);
  after = reshaping->second.follow(*before, dim, premises_.condition == Condition::Even, local_sizes_, divides_evenly);
  if (after) return std::nullopt;
  return Obstacle{id, "a rank's elements are a shard of {i} only for some sizes and rank counts, if any", dim};
}

std::optional<Obstacle> Derivation::find_refusal(int id) const {
  const Equation& equation = formula_.equations[id];
  const int index = standings_[id].index;
  if (equation.needs_elements && index >= equation.ndim && premises_.condition == Condition::Always) {
    if (equation.kind == Equation::Kind::Requirement)
      return Obstacle{id, "the op refuses an empty shard of {i}", index};
    return Obstacle{id, "there is no {f} over an empty shard of {i}", index};
  }
  const auto is_copy = [&](const Read& read) { return standings_[read.source].relation.is_exact_copy(); };
  if (equation.checks_values && !is_copy(equation.reads[0])) {
    return Obstacle{id, "the op may refuse a rank's values, which are not one device's"};
  }
  if (equation.kind == Equation::Kind::Lookup &&
      !std::all_of(equation.reads.begin() + 1, equation.reads.end(), is_copy)) {
    return Obstacle{id, "the ranks may not look up one device's positions"};
  }
  if (equation.kind == Equation::Kind::Map && functor_table()[equation.functor].spec.divides &&
      !is_floating(equation.compute) && !is_copy(equation.reads[1])) {
    return Obstacle{id, "a rank's integer divisor may be zero"};
  }
  return std::nullopt;
}

void Derivation::conclude(int id) {
  const Equation& equation = formula_.equations[id];
  Standing& standing = standings_[id];
  Conclusion& conclusion = standing;
  if (equation.kind == Equation::Kind::Requirement) return;
  if (equation.kind == Equation::Kind::Constant || bounds_.elements[id].is_constant()) {
    conclusion.reason = "it is the same number whatever the inputs hold";
    return;
  }
  const bool reads_values = equation.kind != Equation::Kind::Position && equation.kind != Equation::Kind::Count;
  for (const Read& read : equation.reads) {
    const Standing& earlier = standings_[read.source];
    if (!reads_values || earlier.relation.kind != Relation::Kind::Unknown) continue;
    standing.relation = earlier.relation;
    standing.lost_at = earlier.lost_at;
    return;
  }

  if (equation.kind == Equation::Kind::Map) {
    conclusion = conclude_map(id);
  } else if (equation.kind == Equation::Kind::Fold) {
    conclusion = conclude_fold(id);
  } else if (equation.kind == Equation::Kind::Order) {
    if (!source(equation.reads[0]).relation.is_exact_copy())
      conclusion = unknown_because("pieces sort in other orders");
  } else if (reads_values) {
    conclusion = conclude_move(id);
  } else if (standing.index >= 0 && equation.kind == Equation::Kind::Position) {
    conclusion = unknown_because("each rank counts its positions along {i} from 0");
  } else if (standing.index >= 0) {
    conclusion = through_shared_fold(equation, {}, true, premises_.condition);
    if (conclusion.relation.kind == Relation::Kind::Copy) conclusion.reason = "even shards of {i} have equal counts";
  }

  if (standing.sharing && standing.relation.kind != Relation::Kind::Unknown) {
    if (standing.relation.kind != Relation::Kind::Copy) {
      conclusion = unknown_because("it is sharded along {i}, so no rank meets the other pieces of a Partial");
    } else if (equation.kind == Equation::Kind::Reshape) {
      conclusion.reason = premises_.condition == Condition::Even
                              ? "an even shard is the same stretches of the row-major order in both shapes"
                              : "a shard is the same stretches of the row-major order in both shapes";
    } else if (standing.relation.power == 0) {
      conclusion.reason = "{i} is read only as a plain index, so each rank computes its own";
    }
  }
  if (standing.relation.kind == Relation::Kind::Unknown) standing.lost_at = id;
}

/// Whether it is a sum over shards of integers so small, such as bools, that no tensor has enough of them to wrap.
bool Derivation::is_exact_total(int id) const {
  const Equation& equation = formula_.equations[id];
  if (equation.kind == Equation::Kind::Reshape || (equation.kind == Equation::Kind::Move && !equation.number)) {
    return is_exact_total(equation.reads[0].source);
  }
  if (equation.kind != Equation::Kind::Fold || equation.folding != formula::Folding::Sum ||
      equation.dtype != DType::Int64)
    return false;
  const auto [relation, terms] = source(equation.reads[0]);
  constexpr int64_t largest_term = INT64_MAX / limits::elements;
  return relation.is_exact_copy() && std::max(-terms.low, terms.high) <= largest_term;
}

Conclusion Derivation::conclude_map(int id) const {
  const Equation& equation = formula_.equations[id];
  const MapLemmas& lemmas = bounds_.lemmas[id];
  std::array<Source, functors::most_operands> operands;
  for (size_t i = 0; i < equation.reads.size(); ++i) {
    const int read = equation.reads[i].source;
    const DType from = formula_.equations[read].dtype;
    const Conclusion converted =
        through_conversion(as_order_for_bools(standings_[read].relation, from), from, equation.compute,
                           premises_.is_for_propagation ? is_floating(equation.compute) : !is_exact_total(read));
    if (converted.relation.kind == Relation::Kind::Unknown) return converted;
    operands[i] = {converted.relation, lemmas.operands[i]};
  }
  Conclusion conclusion = through_map(equation, lemmas, {operands.data(), equation.reads.size()}, bounds_.elements[id]);
  if (equation.functor == functor_id<functors::Copy>) conclusion.reason = "the conversion keeps its values";
  return conclusion;
}

Conclusion Derivation::conclude_fold(int id) const {
  const Equation& equation = formula_.equations[id];
  const Read& read = equation.reads[0];
  const Source terms = source(read);
  if (standings_[id].index >= equation.ndim) {
    const bool is_level = !has_bit(terms.bounds.varies, standings_[read.source].sharing->dim);
    return through_shared_fold(equation, terms.relation, is_level, premises_.condition);
  }
  const bool has_one_term = formula::product_of(std::span(equation.extents).subspan(equation.ndim)) == 1 &&
                            shared_before_[id] >> static_cast<unsigned>(equation.ndim) == 0;
  if (has_one_term && equation.folding < formula::Folding::Norm && !premises_.is_for_propagation) {
    return {terms.relation, "the {f} of one term is that term"};
  }
  return through_whole_fold(equation, terms);
}

Conclusion Derivation::conclude_move(int id) const {
  const Equation& equation = formula_.equations[id];
  if (equation.kind == Equation::Kind::Lookup && standings_[id].index >= equation.ndim) {
    if (!source(equation.reads[0]).relation.is_exact_copy()) return unknown_because("the rank count scales the table");
    return {{Relation::Kind::Masked}, "each row {i} is on one rank, and the others give zero"};
  }
  std::vector<Source> sources;
  sources.reserve(equation.reads.size() + 1);
  for (const Read& read : equation.reads) {
    if (sources.empty() || equation.kind == Equation::Kind::Join) sources.push_back(source(read));
  }
  if (equation.number) sources.push_back({{}, bounds_of_fill(equation)});
  return through_selection(sources);
}

std::optional<Obstacle> Derivation::check(size_t output, const Placement& placement) const {
  const int id = formula_.outputs[output];
  const Standing& standing = standings_[id];
  const ElementBounds& bounds = bounds_.elements[id];
  if (standing.relation.kind == Relation::Kind::Unknown) {
    const Standing& lost = standings_[standing.lost_at];
    return Obstacle{standing.lost_at, lost.reason, lost.index};
  }
  // Trials check a masked output as a sum, but the next rule may rest on its having one owner.
  const DType dtype = formula_.equations[id].dtype;
  const Relation wanted = relation_of(placement);
  const bool is_implied = wanted.kind == Relation::Kind::Masked ? implies(standing.relation, bounds, wanted)
                                                                : implies(as_order_for_bools(standing.relation, dtype),
                                                                          bounds, as_order_for_bools(wanted, dtype));
  if (standing.sharing != sharing_of(placement, id) || !is_implied) {
    return Obstacle{id, "it comes out {s}", standing.index};
  }
  if (placement.is_partial(Reduction::Norm) && standing.relation.kind != Relation::Kind::Norm &&
      !bounds.is_nonnegative()) {
    return Obstacle{id, "it may be negative, which no norm is"};
  }
  if (standing.relation.kind != Relation::Kind::Copy && bounds.has_gaps && bounds.has_infinities()) {
    return Obstacle{id, "where an argument makes it infinite, a piece may be NaN"};
  }
  return std::nullopt;
}

}  // namespace shardsim::internal::proof
