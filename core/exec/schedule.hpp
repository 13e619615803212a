#pragma once

#include <map>
#include <vector>

#include "core/exec/code.hpp"

namespace shardsim::internal {

/// Some ranks' turn at one instruction.
struct Turn {
  int index;
  Ranks ranks;
  /// Whether the instruction has no more to do after this.
  bool finishes = false;
};

/// What an executor does next.
struct Action {
  Turn turn;
  /// For a collective, the members that came to it by other instructions. For a receive, the one send.
  std::vector<Turn> partners;
};

/// Puts all ranks' instructions in one order that gives each its data in time. It takes together as many ranks as
/// it can, so a program that every rank runs alike comes out as it was written. It trusts the order check: whoever
/// meets in a group is taken to agree.
class Scheduler {
 public:
  explicit Scheduler(const Code& code) : code_(code) {}

  /// All that can be done of the instructions so far. The rest waits for later ones.
  std::vector<Action> advance();
  bool is_finished() const { return remaining_.empty(); }
  /// Forgets finished code, so that the instructions can be cleared or run again.
  void restart() { seen_ = 0; }

 private:
  const Code& code_;
  int seen_ = 0;
  /// The ranks that have yet to do each unfinished instruction.
  std::map<int, Ranks> remaining_;
};

}  // namespace shardsim::internal
