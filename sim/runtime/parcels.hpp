#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/exec/machine.hpp"

namespace shardsim::internal {

/// What a real rank puts into one lane of a collective.
struct Parcel {
  /// Flat.
  Tensor elements;
  /// How many go to each member. One number serves every member.
  std::vector<int64_t> sent;
  /// Whether each member gets its own stretch of them, and not the first ones.
  bool is_cut = false;
  /// Without one, a member gets what each sends it, end to end.
  std::optional<Reduction> reduction;

  int64_t count_for(int place) const { return sent[sent.size() == 1 ? 0 : place]; }
};

/// Refuses a parcel that has too few elements for what it sends to that many members.
void check_parcel(const Parcel& parcel, int members);

/// What each member of a listed group receives. Both lists are in the group's order, in which sums are taken too.
Tensors deliver_parcels(const Machine& machine, const Groups& group, const std::vector<const Parcel*>& parcels);

}  // namespace shardsim::internal
