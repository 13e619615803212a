#include "sim/judges/proofs/reshape_samples.hpp"

#include <fmt/format.h>

#include "core/base/random.hpp"

namespace shardsim::internal::rules {
namespace {

/// A rank's shard, as positions in the whole tensor's row-major order.
class HeldPositions {
 public:
  HeldPositions(const Layout& layout, const Dims& coordinates)
      : shape_(layout.shape()), local_shape_(layout.local_shape(coordinates)), region_(layout.region(coordinates)) {}

  int64_t count() const { return product(local_shape_); }
  int64_t at(int64_t element) const {
    const Dims local = unravel(element, local_shape_);
    int64_t position = 0;
    for (int d = 0; d < shape_.size(); ++d) {
      auto stretch = region_[d].begin();
      int64_t index = local[d];
      for (; index >= stretch->size(); ++stretch) index -= stretch->size();
      position = position * shape_[d] + stretch->begin + index;
    }
    return position;
  }

 private:
  Dims shape_;
  Dims local_shape_;
  Region region_;
};

}  // namespace

std::string find_misplaced_element(const Layout& before, const Layout& after) {
  constexpr int64_t samples = 64;
  Random random(0);
  const auto sample = [&](int64_t turn, int64_t count) {
    return count <= samples ? turn : turn < 2 ? turn * (count - 1) : random.below(count);
  };
  const int64_t ranks = product(before.mesh_shape());
  for (int64_t turn = 0; turn < std::min(ranks, samples); ++turn) {
    const Dims coordinates = unravel(sample(turn, ranks), before.mesh_shape());
    const HeldPositions held(before, coordinates);
    const HeldPositions claimed(after, coordinates);
    const int64_t count = std::min(held.count(), claimed.count());
    for (int64_t i = 0; i < std::min(count, samples); ++i) {
      const int64_t element = sample(i, count);
      if (held.at(element) == claimed.at(element)) continue;
      return fmt::format("the rank at {} holds element {} of the result where the rule puts element {}",
                         to_string(coordinates), to_string(unravel(held.at(element), after.shape())),
                         to_string(unravel(claimed.at(element), after.shape())));
    }
  }
  return "";
}

}  // namespace shardsim::internal::rules
