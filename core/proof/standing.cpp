#include "core/proof/standing.hpp"

#include <fmt/format.h>

namespace shardsim::internal::proof {
namespace {

std::string describe_sharing(const Sharing& sharing, const formula::Formula& formula) {
  const std::string shard = sharing.blocks == 1 ? fmt::format("S({})", sharing.dim)
                                                : fmt::format("_S({}, {})", sharing.dim, formula.spelt(sharing.blocks));
  return sharing.run == 1 ? shard : fmt::format("{} in runs of {}", shard, formula.spelt(sharing.run));
}

std::string describe_scale(int power) {
  if (power == 0) return "";
  const std::string count = std::abs(power) == 1 ? "" : fmt::format(" to the power {}", std::abs(power));
  return fmt::format(" {} the number of ranks{}", power > 0 ? "times" : "divided by", count);
}

}  // namespace

Relation as_order_for_bools(const Relation& relation, DType dtype) {
  using enum Relation::Kind;
  if (dtype != DType::Bool) return relation;
  return relation.kind == Sum || relation.kind == Masked ? Relation{Max}
         : relation.kind == Product                      ? Relation{Min}
                                                         : relation;
}

Relation relation_of(const Placement& placement) {
  using enum Relation::Kind;
  if (!placement.is_partial()) return {};
  switch (placement.reduction) {
    case Reduction::Sum:
      return {Sum};
    case Reduction::Masked:
      return {Masked};
    case Reduction::Product:
      return {Product};
    case Reduction::Avg:
      return {Sum, 1};
    case Reduction::Max:
      return {Max};
    case Reduction::Min:
      return {Min};
    case Reduction::Norm:
      break;
  }
  if (std::isinf(placement.order)) return {placement.order > 0 ? Max : Min};
  return placement.order == 0 || placement.order == 1 ? Relation{Sum} : Relation{Norm, 0, placement.order};
}

bool implies(const Relation& known, const ElementBounds& bounds, const Relation& wanted) {
  using enum Relation::Kind;
  if (known.kind == Unknown || wanted.kind == Unknown) return false;
  if (known == wanted || bounds.is(0)) return true;
  if (wanted.kind == Sum) {
    return known.kind == Copy ? known.power + 1 == wanted.power : known.kind == Masked && wanted.power == 0;
  }
  if (wanted.kind == Max || wanted.kind == Min) return known.is_exact_copy();
  return wanted.kind == Product && bounds.is(1);
}

std::string describe(const Standing& standing, const formula::Formula& formula) {
  const auto [kind, power, order] = standing.relation;
  switch (kind) {
    case Relation::Kind::Copy:
      return (standing.sharing ? describe_sharing(*standing.sharing, formula) : "R") + describe_scale(power);
    case Relation::Kind::Sum:
      return power == 1 ? "P(avg)" : "P(sum)" + describe_scale(power);
    case Relation::Kind::Masked:
      return "P(masked)";
    case Relation::Kind::Max:
      return "P(max)";
    case Relation::Kind::Min:
      return "P(min)";
    case Relation::Kind::Product:
      return to_string(Placement::partial(Reduction::Product));
    case Relation::Kind::Norm:
      return to_string(Placement::norm(order));
    case Relation::Kind::Unknown:
      break;
  }
  return standing.sharing ? "shaped as " + describe_sharing(*standing.sharing, formula) : "of no known placement";
}

}  // namespace shardsim::internal::proof
