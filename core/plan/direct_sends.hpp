#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "core/layout/mesh.hpp"
#include "core/plan/overlap.hpp"

namespace shardsim::internal {

/// One round of sends from a layout on one mesh to a layout on another. Neither has a Partial, and copies of a mesh
/// are replicas. A rank keeps what it has, and all that the others want of a shard is dealt out evenly among its
/// replicas, to the element. So no sends from the first holders can make the busiest rank send or receive less.
class DirectSends {
 public:
  /// Takes time in proportion to the ranks. The sends themselves are worked out when they are first asked for.
  DirectSends(Mesh from_mesh, Layout from, Mesh to_mesh, Layout to);

  const Layout& from() const { return from_; }
  const Layout& to() const { return to_; }
  /// The most that one rank sends or receives.
  double elements() const { return elements_; }
  /// Whether replicas of the target may get their shard in different boxes.
  bool has_choice_of_senders() const { return holders_[0].size() > 1; }
  /// What makes up the target shard of `rank`; nothing outside the target's mesh.
  std::vector<Piece> pieces_for(int rank) const;

 private:
  /// The elements that are wanted of each shard stand in one queue, of which each replica sends the next stretch.
  struct Queues {
    /// By shard.
    std::vector<int64_t> lengths;
    /// By receiver: where each of its supplies begins.
    std::vector<std::vector<int64_t>> starts;
  };

  int shard_at(const Dims& coordinates) const;
  /// -1 outside the source's mesh.
  int shard_of(int rank) const;
  std::vector<Overlap::Supply> supplies_for(int rank) const;
  const Queues& queues() const;

  Mesh from_mesh_;
  Layout from_;
  Mesh to_mesh_;
  Layout to_;
  Overlap overlap_;
  MeshDims splitting_;
  /// By shard of the source, ascending.
  std::vector<std::vector<int>> holders_;
  double elements_ = 0;
  mutable std::once_flag queued_;
  mutable Queues queues_;
};

}  // namespace shardsim::internal
