#pragma once

#include <span>

#include "core/proof/standing.hpp"

// How relations pass through an equation. None of the relations that these are given is unknown.
namespace shardsim::internal::proof {

struct Source {
  Relation relation;
  ElementBounds bounds;
};

/// With `may_wrap`, the pieces of an integer may add up to it only as they wrap round. Those of a small one always may.
Conclusion through_conversion(const Relation& relation, DType from, DType to, bool may_wrap);

/// For a result in which each element is that of one of `sources`, and every rank chooses alike.
Conclusion through_selection(std::span<const Source> sources);

/// `operands` have been converted.
Conclusion through_map(const formula::Equation& equation, const MapLemmas& lemmas, std::span<const Source> operands,
                       const ElementBounds& result);

/// For a fold over indices that every rank has all of.
Conclusion through_whole_fold(const formula::Equation& equation, const Source& terms);

/// For a fold of a copy, over an index that is shared out. `is_level` says that no term differs along it.
Conclusion through_shared_fold(const formula::Equation& equation, const Relation& terms, bool is_level,
                               Condition condition);

}  // namespace shardsim::internal::proof
