#include "core/exec/schedule.hpp"

#include <set>

namespace shardsim::internal {

std::vector<Action> Scheduler::advance() {
  std::vector<Action> actions;
  actions.reserve(code_.instructions.size() - seen_);
  for (; seen_ < static_cast<int>(code_.instructions.size()); ++seen_) {
    const Instruction& next = code_.instructions[seen_];
    const Collective* collective = next.collective();
    const bool needs_no_one = collective != nullptr ? next.ranks == code_.world.everyone()
                                                    : next.as<Post>() == nullptr && next.as<Wait>() == nullptr;
    if (remaining_.empty() && needs_no_one) {
      actions.push_back({{seen_, next.ranks}, {}, true});
    } else {
      remaining_.emplace_hint(remaining_.end(), seen_, next.ranks);
    }
  }
  while (!remaining_.empty() && sweep(actions)) {
  }
  return actions;
}

bool Scheduler::sweep(std::vector<Action>& actions) {
  World& world = code_.world;
  Ranks blocked = world.nobody();
  std::vector<Turn> waiting;
  bool moved = false;
  for (auto& [index, remaining] : remaining_) {
    const Ranks ready = world.minus(remaining, blocked);
    const bool observes = code_.instructions[index].as<Observe>() != nullptr;
    if (!ready->empty() && (!observes || ready == remaining)) {
      const size_t before = actions.size();
      const Ranks done = take_turn({index, ready}, waiting, actions);
      moved = moved || !done->empty();
      remaining = world.minus(remaining, done);
      if (actions.size() > before) actions.back().finishes = remaining->empty();
    }
    if (!observes) blocked = world.unite(blocked, remaining);
    if (blocked == world.everyone()) break;
  }
  std::erase_if(remaining_, [](const auto& entry) { return entry.second->empty(); });
  return moved;
}

Ranks Scheduler::take_turn(Turn turn, std::vector<Turn>& waiting, std::vector<Action>& actions) {
  const Instruction& instruction = code_.instructions[turn.index];
  if (const Collective* collective = instruction.collective(); collective != nullptr && collective->communicates()) {
    return meet(turn, *collective->groups, waiting, actions);
  }
  // Only data orders the actions, so a sender never waits: its register keeps the data for the receiver.
  if (const auto* wait = instruction.as<Wait>()) {
    return wait->message->is_send ? turn.ranks : receive(turn, *wait->message, actions);
  }
  if (instruction.as<Post>() == nullptr) actions.push_back({turn});
  return turn.ranks;
}

Ranks Scheduler::meet(Turn turn, const Groups& groups, std::vector<Turn>& waiting, std::vector<Action>& actions) {
  World& world = code_.world;
  const auto same_groups = [&](const Turn& other) {
    return code_.instructions[other.index].collective()->groups->partition == groups.partition;
  };
  Ranks arrived = turn.ranks;
  for (const Turn& other : waiting) {
    if (same_groups(other)) arrived = world.unite(arrived, other.ranks);
  }
  const Ranks met = world.whole_groups(arrived, groups);
  Action action{{turn.index, world.overlap(turn.ranks, met)}};
  for (Turn& other : waiting) {
    const Ranks joining = world.overlap(other.ranks, met);
    if (joining->empty() || !same_groups(other)) continue;
    action.partners.push_back({other.index, joining});
    other.ranks = world.minus(other.ranks, joining);
    remaining_[other.index] = world.minus(remaining_[other.index], joining);
  }
  const Ranks done = action.turn.ranks;
  if (done != turn.ranks) waiting.push_back({turn.index, world.minus(turn.ranks, done)});
  if (!done->empty()) actions.push_back(std::move(action));
  return done;
}

bool Scheduler::has_done(int index, int rank) const {
  const auto found = remaining_.find(index);
  return index >= 0 && (found == remaining_.end() || !found->second->has(rank));
}

Ranks Scheduler::receive(Turn turn, const Message& message, std::vector<Action>& actions) {
  World& world = code_.world;
  const auto can_receive = [&](int rank) {
    return turn.ranks->has(rank) && has_done(message.partner[rank], message.peer[rank]);
  };
  const Ranks done = world.where(can_receive);
  std::set<int> sends;
  for (const int rank : done->ranks()) sends.insert(message.partner[rank]);
  for (const int send : sends) {
    const Ranks receivers = world.where([&](int rank) { return done->has(rank) && message.partner[rank] == send; });
    actions.push_back({{turn.index, receivers}, {{send, code_.instructions[send].ranks}}});
  }
  return done;
}

}  // namespace shardsim::internal
