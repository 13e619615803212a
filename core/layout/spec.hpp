#pragma once

#include <memory>

#include "core/base/dtype.hpp"
#include "core/layout/layout.hpp"
#include "core/layout/mesh.hpp"

namespace shardsim::internal {

/// What a rank outside a tensor's mesh holds of it.
inline Dims shape_of_nothing(const Dims& whole) { return Dims::filled(whole.empty() ? 1 : whole.size(), 0); }

/// All that is known of a placed tensor but its data. Immutable, valid by construction, and as cheap to copy, hash
/// and (between copies) compare as a pointer.
class Spec {
 public:
  /// Refuses what Layout refuses, a shape past the limits, and `P(avg)` or `P(norm)` of integers or bools.
  Spec(const Mesh& mesh, const Dims& shape, DType dtype, const Placements& placements);

  const Mesh& mesh() const { return data_->mesh; }
  const Dims& shape() const { return data_->layout.shape(); }
  DType dtype() const { return data_->dtype; }
  /// As `Layout::placements` spells them.
  const Placements& placements() const { return data_->placements; }
  const Layout& layout() const { return data_->layout; }
  Dims local_shape(int rank) const {
    return mesh().has(rank) ? layout().local_shape(mesh().coordinates(rank)) : shape_of_nothing(shape());
  }

  /// This very spec, not an equal one, if the placements are the same.
  Spec with(const Placements& placements) const;
  bool is_same_object(const Spec& other) const { return data_ == other.data_; }

  uint64_t hash() const { return data_->hash; }
  friend bool operator==(const Spec& a, const Spec& b);

 private:
  struct Data {
    Mesh mesh;
    DType dtype;
    Layout layout;
    Placements placements;
    uint64_t hash;
  };

  std::shared_ptr<const Data> data_;
};

}  // namespace shardsim::internal
