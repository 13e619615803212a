#pragma once

#include <optional>
#include <string>

#include "core/formula/extent.hpp"
#include "core/layout/placement.hpp"
#include "core/proof/element_bounds.hpp"

namespace shardsim::internal::proof {

/// How the ranks along one mesh dimension share out a tensor's dimension: it is chunked into `blocks`, and each of
/// those among the ranks, in runs of `run` indices. `S(d)` has one block, and runs of one.
struct Sharing {
  friend bool operator==(const Sharing&, const Sharing&) = default;

  int dim;
  formula::Extent blocks;
  formula::Extent run;
};

/// How the values of n ranks make up those of one device. Where the tensor has gaps, a Partial is known only of the
/// elements that are finite on one device.
struct Relation {
  enum class Kind : uint8_t {
    /// Each rank has one device's values, or its shard of them, times n^`power`.
    Copy,
    /// They add up to one device's times n^`power`, so 1 is `P(avg)`.
    Sum,
    /// A sum in which one rank owns each element, and the others hold zero.
    Masked,
    Max,
    Min,
    Product,
    /// None is negative, and their powers of `order` add up to that of one device's.
    Norm,
    Unknown,
  };

  friend bool operator==(const Relation&, const Relation&) = default;
  bool is_exact_copy() const { return *this == Relation{}; }

  Kind kind = Kind::Copy;
  int power = 0;
  double order = 0;
};

/// A relation, and why it holds or why none does. In `reason`, "{f}" is the equation's verb and "{i}" its index.
struct Conclusion {
  Relation relation;
  const char* reason = "";
};

inline Conclusion unknown_because(const char* reason) { return {{Relation::Kind::Unknown}, reason}; }

/// All that is derived of one tensor, along one mesh dimension.
struct Standing : Conclusion {
  std::optional<Sharing> sharing;
  /// The equation's index that is shared out, free or bound; -1 if none is.
  int index = -1;
  /// For an unknown relation, the first equation on the way that had none.
  int lost_at = -1;
};

/// What a placement says of a tensor's values.
Relation relation_of(const Placement& placement);
/// A sum of bools is their maximum, and a product their minimum.
Relation as_order_for_bools(const Relation& relation, DType dtype);

/// Whether `wanted` holds too: a copy is also an average, a maximum and a minimum, and zero is every Partial.
bool implies(const Relation& known, const ElementBounds& bounds, const Relation& wanted);

/// "P(sum)", or words for what no placement says.
std::string describe(const Standing& standing, const formula::Formula& formula);

}  // namespace shardsim::internal::proof
