#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sim/model/moves.hpp"

// What a run keeps for a report to draw.
namespace shardsim::internal {

/// A layout that a name of a program takes.
struct TensorPicture {
  std::string name;
  Spec spec;
  int line = 0;
  /// Whether it is an entry of "tensors", and not a step's result.
  bool is_declared = false;
};

struct MovePicture {
  Spec from;
  Spec to;
  /// Null for the planner's own.
  std::shared_ptr<const WrittenPlan> plan;
  /// Why it failed, if it did.
  std::string complaint;
};

/// The calls that involve other ranks, in the order in which each rank makes them.
struct Timeline {
  struct Call {
    std::string kind;
    /// The mesh dimensions, or the peer.
    std::string with;
    std::string subject;
    std::string description;
  };

  /// Ranks that make the same calls and fare alike. The calls are described as the first of them makes them.
  struct Lane {
    std::vector<int> ranks;
    /// Indices into `calls`, for the lane's calls from number `first` on. It makes `count` in all.
    std::vector<int> calls;
    int first = 0;
    int count = 0;
    /// "mismatch", "cycle" or "waits", and the number of that call; empty if the ranks get to their end.
    std::string mark;
    int marked_call = -1;
    /// A rank that the first one waits for there, or -1.
    int awaited = -1;
  };

  std::vector<Call> calls;
  std::vector<Lane> lanes;
  int lanes_left_out = 0;
};

}  // namespace shardsim::internal
