#include "sim/judges/moves/lone_pieces.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/exec/folding.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/moves/arrival_check.hpp"

namespace shardsim::internal {
namespace {

/// Beside marked elements, which lie between 1 and `largest`.
Scalar ignored_by(const Placement& partial, int64_t largest) {
  if (partial.is_partial(Reduction::Product)) return 1;
  if (partial.is_partial(Reduction::Min)) return largest + 1;
  if (partial.is_partial(Reduction::Norm) && partial.order < 0) return std::numeric_limits<double>::infinity();
  return 0;
}

}  // namespace

std::vector<int> pieces_to_try_alone(const Spec& from, const WrittenPlan& plan) {
  const auto count = static_cast<int>(from.mesh().group_size(from.layout().pending()));
  if (count == 1) return {};
  const auto picks_ranks = [](const WrittenStep& step) { return step.is_exchange() || !step.call.sources.empty(); };
  // Other steps take whole mesh dimensions, and so reach every piece if they reach two opposite corners.
  if (std::ranges::none_of(plan, picks_ranks)) return {0, count - 1};
  std::vector<int> pieces(count);
  std::iota(pieces.begin(), pieces.end(), 0);
  return pieces;
}

LeafSource lone_piece_source(World& world, const Spec& from, int piece) {
  const MeshDims pending = from.layout().pending();
  const Scalar ignored = ignored_by(from.placements()[pending[0]], marked_elements(from).first);
  const Scalar averaged = averaged_count(from.layout(), pending);
  LeafSource leaf = leaf_source(world, gradient_spec(from), marked_elements(from));
  leaf.varies = world.overlap(leaf.varies, world.by_coordinates(from.mesh(), pending));
  leaf.load.source = [=, whole = leaf.load.source, mesh = from.mesh()](std::span<const int> ranks) {
    Tensor block = whole(ranks);
    for (int64_t row = 0; row < block.batch(); ++row) {
      const bool is_alone = mesh.index_in_group(ranks[row], pending) == piece;
      copy_into(block.rows(row),
                is_alone ? block.rows(row) * averaged : full({}, ignored, block.dtype(), serial_host()));
    }
    return block;
  };
  return leaf;
}

}  // namespace shardsim::internal
