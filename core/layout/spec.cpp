#include "core/layout/spec.hpp"

#include <bit>

#include "core/base/random.hpp"

namespace shardsim::internal {

Spec::Spec(const Mesh& mesh, const Dims& shape, DType dtype, const Placements& placements) {
  check_shape(shape);
  auto data = std::make_shared<Data>(Data{mesh, dtype, Layout(mesh.shape(), shape, placements), {}, 0});
  data->placements = data->layout.placements();
  uint64_t hash = mix(mesh.hash(), static_cast<uint64_t>(dtype));
  for (const int64_t size : shape) hash = mix(hash, size);
  for (int d = 0; d < mesh.ndim(); ++d) {
    const Placement& placement = data->placements[d];
    if (!is_floating(dtype) && (placement.is_partial(Reduction::Avg) || placement.is_partial(Reduction::Norm))) {
      refuse("{} needs a floating dtype, not {}", to_string(placement), name_of(dtype));
    }
    const uint64_t kind = static_cast<uint64_t>(placement.kind) << 8U | static_cast<uint64_t>(placement.reduction);
    hash = mix(mix(hash, kind << 8U | static_cast<uint64_t>(placement.dim)), placement.split_factor);
    if (placement.has_turn()) hash = mix(hash, placement.turn);
    if (placement.order != 0) hash = mix(hash, std::bit_cast<uint64_t>(placement.order));
  }
  data->hash = hash;
  data_ = std::move(data);
}

Spec Spec::with(const Placements& placements) const {
  if (placements == data_->placements) return *this;
  const Spec other(mesh(), shape(), dtype(), placements);
  return other.placements() == data_->placements ? *this : other;
}

bool operator==(const Spec& a, const Spec& b) {
  return a.is_same_object(b) || (a.hash() == b.hash() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
                                 a.placements() == b.placements() && a.mesh() == b.mesh());
}

}  // namespace shardsim::internal
