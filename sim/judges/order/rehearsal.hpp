#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "sim/judges/order/agreement.hpp"

namespace shardsim::internal {

/// Runs every rank as far as it can go. A rank is looked at again only when what it waits for has happened.
///
/// A rank puts each call in its queue for that call's group, and then waits for it, at once or later. Only the front of
/// a queue is under way: one call, or one batch. A collective ends when it is under way on all its members, and a
/// message when both its ends are. On gloo, messages go round the queues, and end once both ends are posted.
class Rehearsal {
 public:
  /// Is told of a whole group's collectives, or of both ends of a message, as they meet.
  using Listener = std::function<void(const std::vector<Arrival>& sides)>;

  /// Without `agreement`, the calls that meet are taken to agree.
  Rehearsal(const Calls& calls, Transport transport, Agreement* agreement, Listener listener = {});

  /// Goes on, after calls have been appended for this rank. A batch must be appended whole.
  void resume(int rank);

  /// The call that keeps a rank from going on, or -1 if it has got to its end.
  int holdup(int rank) const;
  /// By rank: that, or for one that has got to its end, the earliest call that it has left under way.
  std::vector<int> holdups() const;
  /// By rank: the lowest rank that its holdup waits for, or -1.
  std::vector<int> awaited_ranks() const;
  /// The first call that is under way in a rank's queue for a group and has not been met, or -1.
  int front(int rank, const Groups& groups) const;
  /// Whether the rank has a collective of that group under way.
  bool is_seated(int rank, const Groups& groups) const;
  bool has_passed(int rank, int index) const { return current(rank) > index; }
  /// The earliest end of a message that has been posted, and has no other end in the whole program.
  const std::optional<Arrival>& unpaired() const { return unpaired_; }

 private:
  struct Queue {
    struct Entry {
      int index;
      /// Whether it runs together with the one before it.
      bool joins_batch;
      bool is_met = false;
    };

    /// Ascending. Those before `begin` have ended, and those from there to `end` are under way, `open` of them unmet.
    std::vector<Entry> entries;
    size_t begin = 0;
    size_t end = 0;
    int open = 0;
  };

  int current(int rank) const;
  /// Whether a call, or the call that a wait is for, goes through a queue.
  bool is_queued(int index) const;
  const Queue* find_queue(int rank, const Groups& groups) const;
  bool has_ended(int rank, int index) const;
  /// Null unless the call is under way.
  static Queue::Entry* under_way(Arrival call, Queue& queue);
  static int first_open(const Queue& queue);

  void run();
  /// Whether the two ends agree, and so meet.
  bool join(Arrival earlier, Arrival later);
  /// Whether the rank gets past its current instruction.
  bool attempt(int rank);
  bool post_past_queues(int rank, const Message& message);
  /// Puts the rank's current call in its queue, with the rest of its batch, and leaves the rank at the last of them.
  void enqueue(int rank);
  /// Starts what comes next in a queue, if all that was under way there has been met.
  void advance(int rank, int identity);
  void start(Arrival call);
  void mark_met(Arrival call, int identity);
  void wake(int rank);

  const Calls& calls_;
  Transport transport_;
  Agreement* agreement_;
  Listener listener_;
  std::vector<size_t> position_;
  /// By rank: the last call that it has put in a queue, and whether it has stopped and is not in `runnable_`.
  std::vector<int> last_queued_;
  std::vector<bool> is_asleep_;
  std::vector<int> runnable_;
  /// By rank, and then by the identity of the groups.
  std::vector<std::map<int, Queue>> queues_;
  /// The queues that may be able to advance, as rank and identity.
  std::vector<std::pair<int, int>> stirred_;
  /// By identity and group: who has the group's next collective under way.
  std::unordered_map<int, std::vector<std::vector<Arrival>>> rooms_;
  std::optional<Arrival> unpaired_;
};

}  // namespace shardsim::internal
