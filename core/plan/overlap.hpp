#pragma once

#include <vector>

#include "core/exec/instruction.hpp"
#include "core/layout/layout.hpp"

namespace shardsim::internal {

/// The place of `coordinates` among all combinations of coordinates along `dims`, and back.
int64_t index_along(const Dims& mesh_shape, const MeshDims& dims, const Dims& coordinates);
void set_along(const Dims& mesh_shape, const MeshDims& dims, int64_t index, Dims& coordinates);
int64_t count_along(const Dims& mesh_shape, const MeshDims& dims);

/// Who has, in one layout, what each rank should have in another. Both are products over the tensor's dimensions, so
/// it is worked out for each dimension alone, in time near the number of shards along it. The layouts may be
/// on different meshes, except for `crossed` and `lacking`.
class Overlap {
 public:
  Overlap(const Layout& from, const Layout& to);

  /// Part of a rank's target that ranks at `coordinates` hold. Along dimensions that do not split the source, those
  /// are the receiver's own.
  struct Supply {
    Dims coordinates;
    int64_t elements;
  };

  /// The mesh dimensions that data must cross, ascending.
  const MeshDims& crossed() const { return crossed_; }
  /// The most elements that one rank needs of one other, or of itself.
  int64_t largest_supply() const;
  /// The most suppliers that one rank has.
  int64_t most_suppliers() const;
  /// The elements of its target that the rank does not already hold.
  int64_t lacking(const Dims& coordinates) const;

  /// The elements of the receiver's target that the supplier holds.
  int64_t shared(const Dims& receiver, const Dims& supplier) const;

  std::vector<Supply> supplies(const Dims& receiver) const { return supplies(receiver, receiver); }
  /// From the replicas at the coordinates of `nearest`.
  std::vector<Supply> supplies(const Dims& receiver, const Dims& nearest) const;
  /// Appends the boxes that the rank at `receiver` gets from the one at `supplier`, marked as from rank `from`.
  void add_pieces(const Dims& receiver, const Dims& supplier, int from, std::vector<Piece>& pieces) const;

 private:
  /// A stretch of one dimension, at its offsets in the two shards.
  struct Run {
    int64_t source;
    int64_t target;
    int64_t length;
  };
  struct Holder {
    int64_t index;
    int64_t length;
    std::vector<Run> runs;
  };
  struct Axis {
    MeshDims from_dims;
    MeshDims to_dims;
    /// For each target shard, its length, and its holders by ascending index.
    std::vector<int64_t> lengths;
    std::vector<std::vector<Holder>> holders;
  };

  Axis compare(const Layout& from, const Layout& to, int tensor_dim) const;
  bool must_cross(const Axis& axis, int mesh_dim) const;
  const std::vector<Holder>& holders_for(const Axis& axis, const Dims& receiver) const;
  const Holder* holder_at(const Axis& axis, const Dims& receiver, const Dims& supplier) const;

  Dims from_mesh_;
  Dims to_mesh_;
  std::vector<Axis> axes_;
  MeshDims crossed_;
};

}  // namespace shardsim::internal
