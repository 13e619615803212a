#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "core/lower/tape.hpp"

namespace shardsim::internal {

/// The differentiable steps so far. A sweep visits only those that a gradient reaches, so one backward among many
/// costs no more than it would alone.
class History {
 public:
  /// Either function may be empty, where another node stands for the step in that sweep.
  struct Node {
    /// What it may hand a gradient to.
    Values inputs;
    /// It runs if a gradient has reached any of these.
    Values outputs;
    std::function<void(ShardedSweep&)> sharded;
    std::function<void(TrueSweep&)> truth;
    Ranks ranks;
    /// Only a sweep that passes leaves goes on to its inputs.
    bool is_leaf = false;
    /// For an end of a message. The node then also runs if the other end sends a gradient back.
    std::shared_ptr<const Message> message;
    /// For a send that is written after its receive. A sweep comes to it before it knows if a gradient comes back.
    bool follows_receive = false;
    /// The recomputed block that the step is in, if any.
    std::shared_ptr<const Transcript> block;
  };

  void add(Node node);
  size_t size() const { return nodes_.size(); }
  /// Of the nodes from number `first` on.
  Values outputs_from(size_t first) const;

  /// A gradient goes back along a message only if both its ends are here.
  bool has_message_end(int post) const { return by_post_.contains(post); }
  /// Whether a sweep comes to that end, on `rank`, before the end of `other_post`.
  bool is_swept_before(int post, int rank, int other_post) const;

  /// From the last node to the first.
  void run_backwards(ShardedSweep& sweep) const;
  void run_backwards(TrueSweep& sweep) const;

 private:
  template <class SweepType>
  void run(SweepType& sweep, std::function<void(SweepType&)> Node::* function, bool passes_leaves) const;
  /// The sends that follow their receives, and that `values` depend on.
  std::vector<int> late_sends_behind(const std::vector<const ValueData*>& values, bool passes_leaves) const;

  std::vector<Node> nodes_;
  bool has_late_sends_ = false;
  /// These hold indices of nodes.
  std::unordered_multimap<const ValueData*, int> by_output_;
  std::unordered_multimap<int, int> by_post_;
};

}  // namespace shardsim::internal
