// Plans between meshes, against a count that is made element by element.
#include "core/plan/handover.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <vector>

#include "core/base/random.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

constexpr int handover_world = 12;

Spec random_spec_in_world(const Dims& shape, bool may_be_pending, Random& random) {
  Dims sizes;
  for (int64_t dims = random.between(1, 3); dims > 0; --dims)
    sizes.push_back(random.between(1, std::min<int64_t>(5, handover_world / product(sizes))));
  std::vector<int> ranks(handover_world);
  std::iota(ranks.begin(), ranks.end(), 0);
  for (int i = 1; i < handover_world; ++i) std::swap(ranks[i], ranks[random.below(i + 1)]);
  ranks.resize(product(sizes));
  Mesh mesh = Mesh::over(handover_world, sizes, {}, ranks);
  if (mesh.ndim() > 1 && random.one_in(5)) mesh = mesh.slice({"1"});
  Placements placements(mesh.ndim());
  for (Placement& placement : placements) {
    if (may_be_pending && random.one_in(2)) {
      placement = Placement::partial();
    } else if (!shape.empty() && !random.one_in(3)) {
      placement = Placement::shard(static_cast<int>(random.below(shape.size())), random.one_in(4) ? 2 : 1);
      placement.turn = static_cast<int>(random.below(3));
    }
  }
  return {mesh, shape, DType::Float32, placements};
}

/// The flat indices of a rank's elements, in the order of its shard.
std::vector<int64_t> indices_held(const Mesh& mesh, const Layout& layout, int rank) {
  if (!mesh.has(rank)) return {};
  std::vector<int64_t> indices{0};
  for (int dim = 0; dim < layout.shape().size(); ++dim) {
    std::vector<int64_t> finer;
    for (const int64_t outer : indices) {
      for (const Interval& held : layout.held(dim, mesh.coordinates(rank))) {
        for (int64_t index = held.begin; index < held.end; ++index)
          finer.push_back(outer * layout.shape()[dim] + index);
      }
    }
    indices = std::move(finer);
  }
  return indices;
}

/// Each piece of each element must reach each rank that wants it and lacks it, from one of the ranks that start with
/// it.
int64_t least_of_direct_sends(const Spec& from, const Spec& to) {
  std::map<int64_t, std::map<int, std::set<int>>> holders;
  for (int rank = 0; rank < handover_world; ++rank) {
    for (const int64_t index : indices_held(from.mesh(), from.layout(), rank))
      holders[index][from.mesh().index_in_group(rank, from.layout().pending())].insert(rank);
  }
  std::map<std::set<int>, int64_t> owed;
  int64_t least = 0;
  for (int rank = 0; rank < handover_world; ++rank) {
    int64_t lacking = 0;
    for (const int64_t index : indices_held(to.mesh(), to.layout(), rank)) {
      for (const auto& [piece, ranks] : holders.at(index)) {
        if (!ranks.contains(rank)) least = std::max({least, ++lacking, ceil_div(++owed[ranks], std::ssize(ranks))});
      }
    }
  }
  return least;
}

int64_t position_in(const Dims& shape, const Dims& corner, const Dims& offset) {
  int64_t position = 0;
  for (int dim = 0; dim < shape.size(); ++dim) position = position * shape[dim] + corner[dim] + offset[dim];
  return position;
}

/// Carries out the sends on indices, and gives the most that a rank sent or received.
int64_t busiest_rank_of(const DirectSends& sends, const Mesh& from, const Mesh& to) {
  std::vector<int64_t> sent(handover_world);
  int64_t most = 0;
  for (int rank = 0; rank < handover_world; ++rank) {
    const std::vector<int64_t> wanted = indices_held(to, sends.to(), rank);
    std::vector<int64_t> arrived(wanted.size(), -1);
    int64_t received = 0;
    for (const Piece& piece : sends.pieces_for(rank)) {
      const std::vector<int64_t> held = indices_held(from, sends.from(), piece.from);
      const Dims source = sends.from().local_shape(from.coordinates(piece.from));
      const Dims target = sends.to().local_shape(to.coordinates(rank));
      for (int64_t i = 0; i < product(piece.extent); ++i) {
        const Dims offset = unravel(i, piece.extent);
        arrived.at(position_in(target, piece.target, offset)) = held.at(position_in(source, piece.source, offset));
        if (piece.from != rank) most = std::max({most, ++received, ++sent[piece.from]});
      }
    }
    REQUIRE(arrived == wanted);
  }
  return most;
}

TEST_CASE("a plan between meshes delivers every element, and needs no more than direct sends must", "[handover]") {
  const bool may_be_pending = GENERATE(false, true);
  Random random(may_be_pending ? 1 : 2);
  int reduced_first = 0;
  int sent_in_pieces = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    Dims shape;
    for (int64_t dims = random.below(4); dims > 0; --dims)
      shape.push_back(random.between(random.one_in(20) ? 0 : 1, 7));
    const Spec from = random_spec_in_world(shape, may_be_pending, random);
    const Spec to = random_spec_in_world(shape, false, random);
    INFO(fmt::format("trial {}: {} from {} on {} to {} on {}", trial, to_string(shape), to_string(from.placements()),
                     to_string(from.mesh().shape()), to_string(to.placements()), to_string(to.mesh().shape())));
    const Handover handover = plan_handover(from, to);
    const auto least = static_cast<double>(least_of_direct_sends(from, to));
    REQUIRE(static_cast<double>(busiest_rank_of(*handover.sends, from.mesh(), to.mesh())) ==
            handover.sends->elements());
    if (from.layout().pending().empty()) REQUIRE(handover.elements() == least);
    REQUIRE(handover.elements() <= least);
    reduced_first += handover.before.calls() > 0 ? 1 : 0;
    sent_in_pieces += handover.sends_pieces ? 1 : 0;
  }
  CHECK((reduced_first > 0 && sent_in_pieces > 0) == may_be_pending);
}

TEST_CASE("a plan between large meshes is costed without listing its sends", "[handover]") {
  constexpr int ranks = 1 << 14;
  std::vector<int> all(2 * size_t{ranks});
  std::iota(all.begin(), all.end(), 0);
  const Dims shape{ranks, ranks};
  const Spec from(Mesh::over(2 * ranks, {ranks}, {}, {all.begin(), all.begin() + ranks}), shape, DType::Float32,
                  {Placement::shard(0)});
  const Spec to(Mesh::over(2 * ranks, {2, ranks / 2}, {}, {all.begin() + ranks, all.end()}), shape, DType::Float32,
                {Placement::replicate(), Placement::shard(1)});
  CHECK(plan_handover(from, to).elements() == 2 * ranks);
}

}  // namespace
}  // namespace shardsim::internal
