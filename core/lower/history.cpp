#include "core/lower/history.hpp"

#include <algorithm>
#include <queue>
#include <span>
#include <utility>

namespace shardsim::internal {

void History::add(Node node) {
  const auto index = static_cast<int>(nodes_.size());
  for (const Value& output : node.outputs) by_output_.emplace(output.get(), index);
  if (node.always_runs) always_run_.push_back(index);
  if (node.post >= 0) by_post_.emplace(node.post, index);
  nodes_.push_back(std::move(node));
}

Values History::outputs_from(size_t first) const {
  Values outputs;
  for (const Node& node : std::span(nodes_).subspan(first))
    outputs.insert(outputs.end(), node.outputs.begin(), node.outputs.end());
  return outputs;
}

bool History::is_swept_before(int post, int rank, int other_post) const {
  const int other = by_post_.find(other_post)->second;
  const auto [first, end] = by_post_.equal_range(post);
  return std::any_of(first, end,
                     [&](const auto& entry) { return entry.second > other && nodes_[entry.second].ranks->has(rank); });
}

template <class SweepType>
void History::run(SweepType& sweep, std::function<void(SweepType&)> Node::* function) const {
  std::priority_queue<int> due(always_run_.begin(), always_run_.end());
  const auto wake = [&](const auto& nodes_by_key, auto& keys) {
    for (const auto key : keys) {
      for (auto [entry, end] = nodes_by_key.equal_range(key); entry != end; ++entry) due.push(entry->second);
    }
    keys.clear();
  };
  for (auto last = static_cast<int>(nodes_.size());;) {
    wake(by_output_, sweep.newly_reached);
    wake(by_post_, sweep.newly_owed);
    while (!due.empty() && due.top() >= last) due.pop();
    if (due.empty()) return;
    last = due.top();
    const Node& node = nodes_[last];
    const OnRanks ranks(sweep.code, sweep.code.world.overlap(node.ranks, sweep.ranks));
    sweep.block = node.block.get();
    if (!sweep.code.ranks->empty() && node.*function) (node.*function)(sweep);
  }
}

void History::run_backwards(ShardedSweep& sweep) const { run(sweep, &Node::sharded); }
void History::run_backwards(TrueSweep& sweep) const { run(sweep, &Node::truth); }

}  // namespace shardsim::internal
