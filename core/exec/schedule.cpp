#include "core/exec/schedule.hpp"

#include <list>
#include <set>
#include <unordered_map>

#include "core/exec/cohorts.hpp"

namespace shardsim::internal {
namespace {

/// Takes the ranks through the instructions that some of them must wait in. It always goes on at the earliest
/// instruction where something has changed, so that ranks which lag catch up, and take the later ones with the rest.
class Walk {
 public:
  Walk(const Code& code, std::map<int, Ranks>& remaining, std::vector<Action>& actions)
      : code_(code), world_(code.world), remaining_(remaining), actions_(actions) {}

  void run() {
    std::vector<Ranks> takers;
    takers.reserve(remaining_.size());
    for (const auto& entry : remaining_) takers.push_back(entry.second);
    Cohorts cohorts(world_, takers);
    routes_.resize(cohorts.count());
    for (const auto& [index, ranks] : remaining_) {
      for (const int cohort : cohorts.within(ranks)) routes_[cohort].push_back(index);
    }
    const std::vector<std::vector<int>> members = cohorts.members();
    for (int cohort = 0; cohort < cohorts.count(); ++cohort) arrive({world_.set_of(members[cohort]), cohort, 0});
    while (!agenda_.empty()) visit(agenda_.extract(agenda_.begin()).value());
  }

 private:
  /// Ranks of one cohort that are equally far along its route.
  struct Party {
    Ranks ranks;
    int cohort;
    size_t position;
  };
  /// The ranks that have come to a collective over groups of one identity, and have yet to be met.
  struct Lobby {
    std::vector<int> seated_by_group;
    /// By rank: those collectives, oldest first. A rank with none has no entry.
    std::unordered_map<int, std::list<int>> seats;
  };

  /// A check holds no rank up, and is due once all its ranks have passed it.
  void arrive(Party party) {
    for (const std::vector<int>& route = routes_[party.cohort]; party.position < route.size(); ++party.position) {
      const int index = route[party.position];
      if (code_.instructions[index].as<Observe>() == nullptr) {
        standing_[index].push_back(party);
        agenda_.insert(index);
        return;
      }
      passed_[index] += party.ranks->population[0];
      if (passed_[index] == remaining_.at(index)->population[0]) agenda_.insert(index);
    }
  }

  /// Lets `done` go on from an instruction, and gives their turn at it.
  Turn leave(int index, Ranks done) {
    Ranks& remaining = remaining_.at(index);
    remaining = world_.minus(remaining, done);
    const bool finishes = remaining->empty();
    if (finishes) remaining_.erase(index);
    if (auto standing = standing_.extract(index)) {
      for (const auto& [ranks, cohort, position] : standing.mapped()) {
        const Ranks staying = finishes ? world_.nobody() : world_.minus(ranks, done);
        if (!staying->empty()) standing_[index].push_back({staying, cohort, position});
        if (staying != ranks) arrive({world_.minus(ranks, staying), cohort, position + 1});
      }
    }
    if (auto waiters = awaiting_.extract(index)) agenda_.merge(waiters.mapped());
    return {index, done, finishes};
  }

  /// Those of `seated` who are still at an asynchronous collective have their turn at it when they are met.
  void go_on_from(int index, Ranks seated) {
    auto standing = standing_.extract(index);
    if (!standing) return;
    for (const Party& party : standing.mapped()) {
      if (world_.covers(seated, party.ranks)) {
        arrive({party.ranks, party.cohort, party.position + 1});
      } else {
        standing_[index].push_back(party);
      }
    }
  }

  Ranks ranks_at(int index) const {
    const auto standing = standing_.find(index);
    if (standing == standing_.end()) return world_.nobody();
    std::vector<Ranks> parties;
    int count = 0;
    for (const Party& party : standing->second) count += parties.emplace_back(party.ranks)->population[0];
    return count == remaining_.at(index)->population[0] ? remaining_.at(index) : world_.unite(parties);
  }

  void visit(int index) {
    const Instruction& instruction = code_.instructions[index];
    const Ranks here = instruction.as<Observe>() != nullptr ? remaining_.at(index) : ranks_at(index);
    if (here->empty()) return;
    const Collective* collective = instruction.collective();
    const auto* wait = instruction.as<Wait>();
    if (collective != nullptr && collective->communicates()) {
      meet(index, here, *collective->groups);
      if (collective->is_async) go_on_from(index, here);
    } else if (const auto* await = instruction.as<Await>()) {
      collect(index, here, await->collective);
    } else if (wait != nullptr && !wait->message->is_send) {
      receive(index, here, *wait->message);
    } else if (wait != nullptr || instruction.as<Post>() != nullptr) {
      // Only data orders the actions, so a sender never waits: its register keeps the data for the receiver.
      leave(index, here);
    } else {
      actions_.push_back({leave(index, here)});
    }
  }

  void meet(int index, Ranks here, const Groups& groups) {
    Lobby& lobby = lobbies_[groups.identity];
    if (lobby.seats.empty() && world_.whole_groups(here, groups) == here)
      return actions_.push_back({leave(index, here)});
    lobby.seated_by_group.resize(groups.partition->count());
    last_seat_.resize(world_.size(), -1);
    std::map<int, std::vector<int>> met;
    for (const int rank : here->ranks()) {
      if (std::exchange(last_seat_[rank], index) == index) continue;
      std::list<int>& seats = lobby.seats[rank];
      seats.push_back(index);
      int& seated = lobby.seated_by_group[groups.partition->class_of[rank]];
      if (seats.size() > 1 || ++seated < groups.size) continue;
      for (const int member : groups.members(rank)) {
        std::list<int>& own = lobby.seats.at(member);
        met[own.front()].push_back(member);
        own.pop_front();
        if (own.empty()) seated -= static_cast<int>(lobby.seats.erase(member));
      }
    }
    if (met.empty()) return;
    Action action;
    for (const auto& [seat, ranks] : met) {
      (seat == index ? action.turn : action.partners.emplace_back()) = leave(seat, world_.set_of(ranks));
    }
    actions_.push_back(std::move(action));
  }

  void collect(int index, Ranks here, int collective) {
    const auto running = remaining_.find(collective);
    const Ranks served = running == remaining_.end() ? here : world_.minus(here, running->second);
    if (served != here) awaiting_[collective].insert(index);
    if (!served->empty()) leave(index, served);
  }

  bool has_done(int index, int rank) const {
    const auto found = remaining_.find(index);
    return index >= 0 && (found == remaining_.end() || !found->second->has(rank));
  }

  void receive(int index, Ranks here, const Message& message) {
    std::map<int, std::vector<int>> by_send;
    std::vector<int> served;
    for (const int rank : here->ranks()) {
      const int send = message.partner[rank];
      if (has_done(send, message.peer[rank])) {
        by_send[send].push_back(served.emplace_back(rank));
      } else {
        awaiting_[send].insert(index);
      }
    }
    if (served.empty()) return;
    for (const auto& [send, ranks] : by_send) {
      actions_.push_back({{index, world_.set_of(ranks)}, {{send, code_.instructions[send].ranks}}});
    }
    actions_.back().turn.finishes = leave(index, world_.set_of(served)).finishes;
  }

  const Code& code_;
  World& world_;
  std::map<int, Ranks>& remaining_;
  std::vector<Action>& actions_;
  /// By cohort: the instructions that it has yet to do.
  std::vector<std::vector<int>> routes_;
  std::set<int> agenda_;
  /// These three are by instruction: who is at it, how many have passed a check, and the waits that need it done.
  std::unordered_map<int, std::vector<Party>> standing_;
  std::unordered_map<int, int> passed_;
  std::unordered_map<int, std::set<int>> awaiting_;
  /// By the identity of the groups.
  std::unordered_map<int, Lobby> lobbies_;
  /// By rank: the last collective that it came to.
  std::vector<int> last_seat_;
};

}  // namespace

std::vector<Action> Scheduler::advance() {
  std::vector<Action> actions;
  actions.reserve(code_.instructions.size() - seen_);
  for (; seen_ < static_cast<int>(code_.instructions.size()); ++seen_) {
    const Instruction& next = code_.instructions[seen_];
    const Collective* collective = next.collective();
    const bool needs_no_one = collective != nullptr ? next.ranks == code_.world.everyone()
                                                    : next.as<Post>() == nullptr && next.as<Wait>() == nullptr;
    if (remaining_.empty() && needs_no_one) {
      if (next.as<Await>() == nullptr) actions.push_back({{seen_, next.ranks, true}});
    } else {
      remaining_.emplace_hint(remaining_.end(), seen_, next.ranks);
    }
  }
  if (!remaining_.empty()) Walk(code_, remaining_, actions).run();
  return actions;
}

}  // namespace shardsim::internal
