#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "core/exec/world.hpp"

namespace shardsim::internal {

/// Sorts all ranks into *cohorts*: the ranks that some partitions, such as the ranks of each instruction, never tell
/// apart. Work that is the same for a cohort is then done once for it.
class Cohorts {
 public:
  /// Takes time in proportion to the sizes of the distinct partitions.
  Cohorts(World& world, std::span<const Partition* const> distinctions);

  const Partition& partition() const { return *partition_; }
  int count() const { return partition_->count(); }
  /// The cohorts that make up `ranks`, which is one of the distinctions.
  const std::vector<int>& within(Ranks ranks);
  /// By cohort.
  std::vector<std::vector<int>> members() const;

 private:
  const Partition* partition_;
  std::unordered_map<Ranks, std::vector<int>> within_;
};

}  // namespace shardsim::internal
