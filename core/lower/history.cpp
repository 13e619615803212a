#include "core/lower/history.hpp"

#include <algorithm>
#include <queue>
#include <span>
#include <unordered_set>
#include <utility>

namespace shardsim::internal {

void History::add(Node node) {
  const auto index = static_cast<int>(nodes_.size());
  for (const Value& output : node.outputs) by_output_.emplace(output.get(), index);
  has_late_sends_ = has_late_sends_ || node.follows_receive;
  if (node.message) by_post_.emplace(node.message->post, index);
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

std::vector<int> History::late_sends_behind(const std::vector<const ValueData*>& values, bool passes_leaves) const {
  if (!has_late_sends_) return {};
  std::vector<int> sends;
  std::unordered_set<int> visited;
  std::vector<int> found;
  const auto find = [&](const auto& nodes_by_key, auto key) {
    for (auto [entry, end] = nodes_by_key.equal_range(key); entry != end; ++entry) {
      if (visited.insert(entry->second).second) found.push_back(entry->second);
    }
  };
  for (const ValueData* value : values) find(by_output_, value);
  while (!found.empty()) {
    const int index = found.back();
    found.pop_back();
    const Node& node = nodes_[index];
    if (node.is_leaf && !passes_leaves) continue;
    if (node.follows_receive) sends.push_back(index);
    for (const Value& input : node.inputs) find(by_output_, input.get());
    if (!node.message || node.message->is_send) continue;
    for (const int rank : node.ranks->ranks()) find(by_post_, node.message->partner[rank]);
  }
  return sends;
}

template <class SweepType>
void History::run(SweepType& sweep, std::function<void(SweepType&)> Node::* function, bool passes_leaves) const {
  const std::vector<int> late_sends = late_sends_behind(sweep.newly_reached, passes_leaves);
  std::priority_queue<int> due(late_sends.begin(), late_sends.end());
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

void History::run_backwards(ShardedSweep& sweep) const { run(sweep, &Node::sharded, false); }
void History::run_backwards(TrueSweep& sweep) const { run(sweep, &Node::truth, sweep.passes_leaves()); }

}  // namespace shardsim::internal
