#pragma once

#include <span>
#include <vector>

#include "sim/judges/training/reference_model.hpp"

namespace shardsim::internal::training {

/// What one tensor of one process has of a target.
struct Piece {
  int rank;
  Tensor values;
  const Location* location;
  /// Of the tensor's declared dtype.
  double epsilon;
};

using Pieces = std::vector<Piece>;

/// Who holds each target.
class Holdings {
 public:
  Holdings(std::span<const TrainingRecord> records, std::span<const Locations> locations);

  /// The optimisers' own tensors come first, as they are the most precise and the first to be updated.
  Pieces weights(int target, int snapshot) const;
  Pieces last_weights(int target) const;
  Pieces gradients(int target, int step) const;

 private:
  struct Holding {
    int rank;
    int tensor;
    Location location;
  };

  template <class Choose>
  Pieces pieces_of(int target, const Choose& choose) const;

  std::span<const TrainingRecord> records_;
  std::map<int, std::vector<Holding>> by_target_;
};

// Each of these puts a whole target together. An element that no piece has keeps its value in `base`.
Numbers first_of(const Pieces& pieces, Numbers base);
Numbers mean_of(const Pieces& pieces, Numbers base, double scale = 1);
/// Of each element's replicas, the one that is farthest from `factor` times `wanted`.
Numbers farthest_of(const Pieces& pieces, const Numbers& wanted, double factor, Numbers base);

/// A piece's values, and those of `whole` at the same places.
std::pair<Numbers, Numbers> side_by_side(const Piece& piece, const Numbers& whole);
/// The first rank that has an element, and another whose value of it is more than `gap` away in all; or nothing.
std::vector<int> unequal_replicas(const Pieces& pieces, int64_t count, double gap);

}  // namespace shardsim::internal::training
