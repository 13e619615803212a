#pragma once

#include <memory>

#include "core/base/dtype.hpp"
#include "core/layout/layout.hpp"
#include "core/layout/mesh.hpp"

namespace shardsim::internal {

/// All that is known of a placed tensor but its data. Immutable, valid by construction, and as cheap to copy, hash
/// and (between copies) compare as a pointer.
class Spec {
 public:
  /// Refuses what Layout refuses, a shape past the limits, and `P(avg)` or `P(norm)` of integers or bools.
  Spec(const Mesh& mesh, const Dims& shape, DType dtype, const Placements& placements);

  const Mesh& mesh() const { return data_->mesh; }
  const Dims& shape() const { return data_->layout.shape(); }
  DType dtype() const { return data_->dtype; }
  /// With tensor dimensions counted from 0.
  const Placements& placements() const { return data_->placements; }
  const Layout& layout() const { return data_->layout; }
  Dims local_shape(int rank) const { return layout().local_shape(mesh().coordinates(rank)); }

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
