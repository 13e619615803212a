#pragma once

#include <vector>

#include "core/base/dims.hpp"
#include "core/layout/mesh.hpp"
#include "core/layout/placement.hpp"

namespace shardsim::internal {

struct Interval {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
  friend bool operator==(const Interval&, const Interval&) = default;
};

/// Ascending, none empty and no two touching.
using Intervals = std::vector<Interval>;
/// The indices that a rank holds along each tensor dimension. Its shard is their cross product, packed.
using Region = std::vector<Intervals>;

/// Piece `index` of torch.chunk(size, count), which is empty past the last piece.
Interval chunk(int64_t size, int64_t count, int64_t index);

/// Where the elements of a tensor lie on a mesh of some shape. Placements are the notation and this is the model:
/// splits apply in their own order, which need not be left to right.
class Layout {
 public:
  struct Split {
    int mesh_dim;
    int tensor_dim;
    int64_t factor;

    friend bool operator==(const Split&, const Split&) = default;
  };
  using Splits = InlineVector<Split, limits::mesh_dims>;

  /// Refuses a wrong number of placements, a missing tensor dimension, and Partials that do not mix. Turns count only
  /// by their order, so a list stays valid when a shard is taken out of it.
  Layout(const Dims& mesh_shape, const Dims& shape, const Placements& placements);

  const Dims& mesh_shape() const { return mesh_shape_; }
  const Dims& shape() const { return shape_; }
  /// Each cuts what the earlier ones left of its tensor dimension.
  const Splits& splits() const { return splits_; }
  /// What `mesh_dim` does, with its tensor dimension counted from 0, and no turn.
  const Placement& placement(int mesh_dim) const { return placements_[mesh_dim]; }
  /// The one spelling of this layout. Only a tensor dimension that is not cut from left to right has turns.
  Placements placements() const;
  /// The mesh dimensions that are pending a reduction, ascending.
  MeshDims pending() const;
  /// The mesh dimensions that split `tensor_dim`, outermost first.
  MeshDims splitting(int tensor_dim) const;

  /// With `mesh_dim` placed anew; a shard becomes the innermost split of its tensor dimension.
  Layout with(int mesh_dim, const Placement& placement) const;

  /// The one definition of which elements the rank at `coordinates` holds.
  Intervals held(int tensor_dim, const Dims& coordinates) const;
  /// The other way round, in time that depends on no size: sets the `coordinates` that decide who holds `index`, and
  /// gives a stretch round it that is held together with it.
  Interval locate(int tensor_dim, int64_t index, Dims& coordinates) const;
  Region region(const Dims& coordinates) const;
  Dims local_shape(const Dims& coordinates) const;
  /// The most that any rank holds along each dimension. It is the shape at coordinate 0, unless a strided shard cuts
  /// uneven chunks.
  Dims largest_shape() const;

  /// Whether every split divides exactly.
  bool is_even() const;
  /// Whether the tensor is split, and some rank holds no element of it.
  bool has_empty_shard() const;
  bool meets(Condition condition) const;

  /// Equal layouts have the same splits in the same order for each tensor dimension, and the same Partials.
  friend bool operator==(const Layout& a, const Layout& b);

 private:
  /// For a mesh dimension that is replicated so far.
  void place(int mesh_dim, Placement placement);

  Dims mesh_shape_;
  Dims shape_;
  InlineVector<Placement, limits::mesh_dims> placements_;
  Splits splits_;
};

std::string to_string(const Layout& layout);

}  // namespace shardsim::internal
