#include "core/exec/cohorts.hpp"

#include <algorithm>
#include <unordered_set>

namespace shardsim::internal {

Cohorts::Cohorts(World& world, std::span<const Partition* const> distinctions) : partition_(world.everyone()) {
  std::unordered_set<const Partition*> applied;
  std::vector<int64_t> labels;
  int64_t last_label = 0;
  for (const Partition* distinction : distinctions) {
    if (distinction == world.everyone() || !applied.insert(distinction).second) continue;
    labels.resize(world.size());
    // Its ranks get new labels, one for each pair of an old label and a class. The other ranks keep theirs.
    std::unordered_map<int64_t, int64_t> fresh;
    for (int rank = distinction->low(); rank < distinction->high(); ++rank) {
      if (!distinction->has(rank)) continue;
      int64_t& label = fresh[labels[rank] * distinction->count() + distinction->class_of[rank]];
      if (label == 0) label = ++last_label;
      labels[rank] = label;
    }
  }
  if (!labels.empty()) partition_ = world.partition_by([&](int rank) { return labels[rank]; });
}

const std::vector<int>& Cohorts::within(Ranks ranks) {
  const auto [entry, is_new] = within_.try_emplace(ranks);
  if (is_new) {
    const std::vector<int>& firsts = partition_->first_rank;
    const auto end = std::ranges::lower_bound(firsts, ranks->high());
    for (auto first = std::ranges::lower_bound(firsts, ranks->low()); first != end; ++first) {
      if (ranks->has(*first)) entry->second.push_back(partition_->class_of[*first]);
    }
  }
  return entry->second;
}

std::vector<std::vector<int>> Cohorts::members() const {
  std::vector<std::vector<int>> ranks(count());
  for (int rank = 0; rank < partition_->high(); ++rank) ranks[partition_->class_of[rank]].push_back(rank);
  return ranks;
}

}  // namespace shardsim::internal
