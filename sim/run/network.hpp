#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sim/judges/order/posted_calls.hpp"
#include "sim/judges/order/rehearsal.hpp"
#include "sim/model/results.hpp"
#include "sim/runtime/parcels.hpp"

namespace shardsim::internal {

/// The network of ranks that really run. It matches their calls as they come, by the order check's rules, and moves
/// their data with the simulator's collectives. It never blocks: the caller keeps a rank waiting until its call ends.
class Network {
 public:
  /// A rank, and its own number for one of its calls.
  using CallId = std::pair<int, int>;

  struct Posting {
    int number;
    PostedCall call;
    /// One for each lane.
    std::vector<Parcel> parcels;
  };

  struct Delivery {
    /// Of a message; or -1.
    int peer;
    Tensors lanes;
  };

  Network(int ranks, Transport transport);

  /// The index of the group with this name and these members. Without a `title` it goes by those.
  int group(const std::string& name, const std::vector<int>& members, const std::string& title);
  /// Takes one call, or a batch of messages, and gives the calls that have ended because of it.
  std::vector<CallId> post(int rank, std::vector<Posting> postings);
  /// Gives one receive from any source the lowest rank that sends to it, if there is one. Call it only when all ranks
  /// wait, so that the choice does not depend on their speed.
  std::optional<std::vector<CallId>> match_any_source();

  bool has_ended(CallId id) const { return deliveries_.contains(id); }
  /// Ends the wait for a call that has ended.
  Delivery collect(CallId id, StepLabel wait);
  /// Records a wait that will never end.
  void leave_waiting(CallId id, StepLabel wait);

  bool has_mismatch() const { return agreement_.has_mismatch(); }
  /// Of two or more ranks.
  int64_t meetings() const { return meetings_; }
  const std::vector<PostedGroup>& groups() const { return groups_; }
  /// Depends on what each rank has done, and not on which was quicker. Waiting for a rank that `is_cut_short` is no
  /// deadlock.
  ScenarioResult judge(const std::vector<bool>& is_cut_short, bool pictures) const;

 private:
  /// A rank's post of a call, or its wait for one.
  struct Event {
    int number;
    std::optional<StepLabel> wait;
  };

  struct Entry {
    CallId id;
    std::vector<Parcel> parcels;
  };

  void enter(int rank, Posting posting);
  std::vector<CallId> resume(int rank);
  void meet(const std::vector<Arrival>& sides);
  void deliver(int index, Delivery delivery);
  void replay(PostedCode& code) const;

  int ranks_;
  Transport transport_;
  std::map<std::pair<std::string, std::vector<int>>, int> group_indices_;
  std::vector<PostedGroup> groups_;
  PostedCode live_;
  Calls calls_;
  Agreement agreement_;
  Rehearsal rehearsal_;
  SlotMaps maps_;
  HostBackend backend_;
  Machine machine_;

  std::map<CallId, PostedCall> posted_;
  std::vector<std::vector<Event>> histories_;
  /// The calls that have yet to meet, by the index of their instruction.
  std::map<int, Entry> open_;
  std::map<CallId, Posting> without_source_;
  std::map<CallId, Delivery> deliveries_;
  std::vector<CallId> newly_ended_;
  int64_t meetings_ = 0;
};

}  // namespace shardsim::internal
