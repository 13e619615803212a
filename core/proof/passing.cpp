#include "core/proof/passing.hpp"

#include <bit>

namespace shardsim::internal::proof {
namespace {

using enum Relation::Kind;
using formula::Folding;
using functors::OperandSet;

bool all_imply(std::span<const Source> sources, const Relation& wanted, OperandSet set = ~0U) {
  for (size_t i = 0; i < sources.size(); ++i) {
    const bool is_asked = set == ~0U || (set >> i & 1U) != 0;
    if (is_asked && !implies(sources[i].relation, sources[i].bounds, wanted)) return false;
  }
  return true;
}

/// What all of `set` have in common, if that is a sum or a scaled copy.
std::optional<Relation> common_linear_relation(std::span<const Source> sources, OperandSet set) {
  for (const bool as_sum : {false, true}) {
    for (const Source& source : sources) {
      const Relation& own = source.relation;
      const Relation wanted{as_sum ? Sum : Copy, own.power + (as_sum && own.kind == Copy ? 1 : 0)};
      if (all_imply(sources, wanted, set)) return wanted;
    }
  }
  return std::nullopt;
}

Relation relation_of_fold(const formula::Equation& equation) {
  switch (equation.folding) {
    case Folding::Sum:
      return {Sum};
    case Folding::Product:
      return {Product};
    case Folding::Max:
      return {Max};
    case Folding::Min:
      return {Min};
    case Folding::Norm:
      return {Norm, 0, equation.number->real()};
    case Folding::ArgMax:
    case Folding::ArgMin:
      break;
  }
  return {Unknown};
}

class MapPassage {
 public:
  MapPassage(const formula::Equation& equation, const MapLemmas& lemmas, std::span<const Source> operands,
             const ElementBounds& result)
      : equation_(equation),
        traits_(lemmas.traits),
        keeps_zero_(lemmas.keeps_zero),
        operands_(operands),
        result_(result) {
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!operands[i].relation.is_exact_copy()) varying_ |= 1U << i;
    }
  }

  Conclusion conclude() const {
    if (varying_ == 0) return {};
    if (traits_.selects != 0) return by_selection();
    if (keeps_zero_ && lead().relation.kind == Masked && !lead().bounds.has_gaps)
      return {{Masked}, "{f} keeps the zeros of the ranks that do not own an element"};
    for (const auto lemma : {&MapPassage::by_linearity, &MapPassage::by_degree, &MapPassage::by_order,
                             &MapPassage::by_product, &MapPassage::by_power}) {
      if (const std::optional<Conclusion> found = (this->*lemma)()) return *found;
    }
    return unknown_because(lead().relation.kind == Product ? "{f} is not known to keep this product"
                           : lead().relation.kind == Norm  ? "{f} is not known to keep this norm"
                           : std::has_single_bit(varying_) ? "{f} is not linear in it"
                                                           : "{f} is not linear in them together");
  }

 private:
  int lead_index() const { return std::countr_zero(varying_); }
  /// The first operand that is no plain copy.
  const Source& lead() const { return operands_[lead_index()]; }
  bool only_varies_in(OperandSet set) const { return (varying_ & ~set) == 0; }
  bool is_linear_in(OperandSet operands) const {
    return std::ranges::any_of(traits_.linear, [&](OperandSet set) { return (operands & ~set) == 0; });
  }

  Conclusion by_selection() const {
    if (!only_varies_in(traits_.selects)) return unknown_because("the ranks may not choose alike in {f}");
    std::array<Source, functors::most_operands> choices;
    size_t count = 0;
    for (size_t i = 0; i < operands_.size(); ++i) {
      if ((traits_.selects >> i & 1U) != 0) choices[count++] = operands_[i];
    }
    return through_selection({choices.data(), count});
  }

  /// The power of the rank count that the operands outside `set` scale the result by, if they are all copies.
  std::optional<int> scale_outside(OperandSet set) const {
    int power = 0;
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (((varying_ & ~set) >> i & 1U) == 0) continue;
      if (operands_[i].relation.kind != Copy || traits_.degrees[i] == 0) return std::nullopt;
      power += traits_.degrees[i] * operands_[i].relation.power;
    }
    return power;
  }

  std::optional<Conclusion> by_linearity() const {
    if (equation_.compute == DType::Bool) return std::nullopt;
    for (const OperandSet set : traits_.linear) {
      const std::optional<int> scale = set == 0 ? std::nullopt : scale_outside(set);
      std::optional<Relation> relation = scale ? common_linear_relation(operands_, set) : std::nullopt;
      if (!relation || (relation->power != 0 && !is_floating(equation_.compute))) continue;
      relation->power += *scale;
      if (varying_ == set && std::has_single_bit(set) && lead().relation.kind == Masked) relation->kind = Masked;
      if (*scale != 0) return Conclusion{*relation, "{f} is linear, and the number of ranks comes out as a factor"};
      return Conclusion{*relation, std::has_single_bit(set) ? "{f} is linear in it, by the same factor on every rank"
                                                            : "{f} is linear in its terms together"};
    }
    return std::nullopt;
  }

  std::optional<Conclusion> by_degree() const {
    if (const std::optional<int> scale = scale_outside(0)) {
      return Conclusion{{Copy, *scale}, "the number of ranks comes out of {f} as a factor"};
    }
    const bool is_scaled = std::has_single_bit(varying_) && traits_.degrees[lead_index()] == 1;
    if (!is_scaled || lead().relation.kind != Norm || !result_.is_nonnegative()) return std::nullopt;
    return Conclusion{lead().relation, "{f} scales it by a factor that is not negative"};
  }

  /// A monotonic function may turn a gap into a finite value, of which nothing is then known. A linear one cannot.
  bool is_ordered_throughout() const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      const ElementBounds& bounds = operands_[i].bounds;
      if ((varying_ >> i & 1U) == 0 || bounds.is_finite()) continue;
      if (!bounds.has_gaps) return !result_.has_gaps && std::ranges::none_of(operands_, has_gaps);
      const auto has_infinities = [](const Source& source) { return source.bounds.has_infinities(); };
      return is_linear_in(varying_) && std::ranges::none_of(operands_, has_infinities);
    }
    return true;
  }
  static bool has_gaps(const Source& source) { return source.bounds.has_gaps; }

  std::optional<Conclusion> by_order() const {
    const Relation::Kind kind = lead().relation.kind;
    if (kind != Max && kind != Min) return std::nullopt;
    const OperandSet kept = kind == Max ? traits_.keeps_max : traits_.keeps_min;
    const bool is_kept = only_varies_in(kept) && all_imply(operands_, {kind}, kept);
    const int slope = std::has_single_bit(varying_) ? traits_.slopes[lead_index()] : 0;
    if (!is_kept && slope == 0) {
      return unknown_because(
          !std::has_single_bit(varying_) ? "the operands of {f} may have their extremes on different ranks"
          : traits_.has_gaps             ? "{f} is not known to be monotonic, or a piece may be outside its domain"
                                         : "{f} is not known to be monotonic in it");
    }
    if (!is_floating(equation_.compute) && !traits_.never_wraps) {
      return unknown_because("{f} of integers may wrap round, which is not monotonic");
    }
    if (!is_ordered_throughout()) return unknown_because("{f} may hide a NaN or an infinity that came before it");
    if (slope > 0) return Conclusion{{kind}, "{f} never falls as it grows"};
    if (slope < 0) return Conclusion{{kind == Max ? Min : Max}, "{f} never rises as it grows"};
    return Conclusion{{kind},
                      std::has_single_bit(varying_)
                          ? "{f} rises, and no piece is below the whole, so none is outside its domain"
                          : "{f} commutes with that extreme"};
  }

  std::optional<Conclusion> by_product() const {
    const OperandSet set = traits_.keeps_product;
    if (!only_varies_in(set) || !all_imply(operands_, {Product}, set)) return std::nullopt;
    if (!is_floating(equation_.compute) && traits_.power == 1) {
      return unknown_because("a product of integers may change its sign by wrapping round");
    }
    return Conclusion{{Product}, "{f} of a product is the product of its results"};
  }

  std::optional<Conclusion> by_power() const {
    const auto& [relation, bounds] = lead();
    const bool is_sum = implies(relation, bounds, {Sum});
    if (varying_ != functors::first || traits_.power <= 0 || !is_floating(equation_.compute) || bounds.has_gaps ||
        !bounds.is_nonnegative() || (relation.kind != Norm && !is_sum)) {
      return std::nullopt;
    }
    const double order = (is_sum ? 1 : relation.order) / traits_.power;
    return Conclusion{relation_of(Placement::norm(order)), "{f} is a power of pieces that are not negative"};
  }

  const formula::Equation& equation_;
  const functors::Traits& traits_;
  bool keeps_zero_;
  std::span<const Source> operands_;
  const ElementBounds& result_;
  /// The operands that are not plain copies.
  OperandSet varying_ = 0;
};

}  // namespace

Conclusion through_conversion(const Relation& relation, DType from, DType to, bool may_wrap) {
  if (relation.is_exact_copy() || from == to) return {relation};
  if (to == DType::Float8E4M3 && relation.kind != Max && relation.kind != Min && relation.kind != Masked)
    return unknown_because("{f} converts it to a type that saturates, which is not linear");
  if (is_floating(from) && is_floating(to)) return {relation};
  if (relation.kind == Max || relation.kind == Min) {
    if (holds_all_of(to, from)) return {relation};
    return unknown_because("{f} converts it to a type that cannot hold every value, which is not monotonic");
  }
  if (is_floating(from) || to == DType::Bool) return unknown_because("{f} cuts it to integers, which is not linear");
  const bool widens = holds_all_of(to, from);
  if (!widens || relation.kind == Masked || !(may_wrap || is_small_integer(from))) return {relation};
  return unknown_because("{f} widens integers, whose pieces may add up to the whole only by wrapping round");
}

Conclusion through_selection(std::span<const Source> sources) {
  constexpr const char* reason = "every rank takes each element from the same place";
  for (const Source& source : sources) {
    if (!source.relation.is_exact_copy() && all_imply(sources, source.relation)) return {source.relation, reason};
  }
  if (const std::optional<Relation> relation = common_linear_relation(sources, ~0U)) return {*relation, reason};
  return unknown_because("{f} takes its elements from tensors and numbers that are not all the same Partial");
}

Conclusion through_map(const formula::Equation& equation, const MapLemmas& lemmas, std::span<const Source> operands,
                       const ElementBounds& result) {
  return MapPassage(equation, lemmas, operands, result).conclude();
}

Conclusion through_whole_fold(const formula::Equation& equation, const Source& terms) {
  const Relation& relation = terms.relation;
  if (relation.is_exact_copy()) return {};
  const Relation own = relation_of_fold(equation);
  if (own.kind == Sum && (relation.kind == Copy || relation.kind == Sum || relation.kind == Masked)) {
    return {{relation.kind == Copy ? Copy : Sum, relation.power}, "a sum is linear"};
  }
  if (relation != own) return unknown_because("the {f} does not commute with it");
  const bool may_hide_gaps = own.kind == Max || own.kind == Min || (own.kind == Norm && own.order < 0);
  if (terms.bounds.has_gaps && may_hide_gaps)
    return unknown_because("the {f} may hide an infinity that came before it");
  return {relation, "a {f} may be taken in any order"};
}

Conclusion through_shared_fold(const formula::Equation& equation, const Relation& terms, bool is_level,
                               Condition condition) {
  Relation own = relation_of_fold(equation);
  if (own.kind == Unknown) return unknown_because("the {f} is a position along {i}, which each rank counts from 0");
  if (own.kind == Sum && is_level && condition == Condition::Even && is_floating(equation.dtype)) {
    return {{Copy, terms.power - 1}, "even shards of {i} have equal counts of the same term"};
  }
  if (own.kind != Sum && terms.power != 0) return unknown_because("the {f} is of values that the rank count scales");
  if ((own.kind == Max || own.kind == Min) && is_level && equation.needs_elements) {
    return {{}, "no shard of {i} is empty, and the terms are the same all along it"};
  }
  own.power = terms.power;
  return {own, equation.needs_elements ? "each {i} is on one rank, and no shard is empty" : "each {i} is on one rank"};
}

}  // namespace shardsim::internal::proof
