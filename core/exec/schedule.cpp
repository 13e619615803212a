#include "core/exec/schedule.hpp"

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
  /// The ranks that wait in the collectives of one partition into groups.
  struct Lobby {
    std::vector<int> seated_by_group;
    int seated = 0;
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
    return {index, done, finishes};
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
    } else if (wait != nullptr && !wait->message->is_send) {
      receive(index, here, *wait->message);
    } else if (wait != nullptr || instruction.as<Post>() != nullptr) {
      // Only data orders the actions, so a sender never waits: its register keeps the data for the receiver.
      leave(index, here);
      if (auto receivers = awaiting_.extract(index)) agenda_.merge(receivers.mapped());
    } else {
      actions_.push_back({leave(index, here)});
    }
  }

  void meet(int index, Ranks here, const Groups& groups) {
    Lobby& lobby = lobbies_[groups.partition];
    if (lobby.seated == 0 && world_.whole_groups(here, groups) == here) return actions_.push_back({leave(index, here)});
    lobby.seated_by_group.resize(groups.partition->count());
    seat_of_.resize(world_.size(), -1);
    std::map<int, std::vector<int>> met;
    for (const int rank : here->ranks()) {
      if (seat_of_[rank] == index) continue;
      seat_of_[rank] = index;
      ++lobby.seated;
      int& seated = lobby.seated_by_group[groups.partition->class_of[rank]];
      if (++seated < groups.size) continue;
      lobby.seated -= std::exchange(seated, 0);
      for (const int member : groups.members(rank)) met[seat_of_[member]].push_back(member);
    }
    if (met.empty()) return;
    Action action;
    for (const auto& [seat, ranks] : met) {
      (seat == index ? action.turn : action.partners.emplace_back()) = leave(seat, world_.set_of(ranks));
    }
    actions_.push_back(std::move(action));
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
  /// These three are by instruction: who is at it, how many have passed a check, and the receives that need a Post.
  std::unordered_map<int, std::vector<Party>> standing_;
  std::unordered_map<int, int> passed_;
  std::unordered_map<int, std::set<int>> awaiting_;
  std::unordered_map<const Partition*, Lobby> lobbies_;
  /// By rank: the last collective that it came to.
  std::vector<int> seat_of_;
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
      actions.push_back({{seen_, next.ranks, true}});
    } else {
      remaining_.emplace_hint(remaining_.end(), seen_, next.ranks);
    }
  }
  if (!remaining_.empty()) Walk(code_, remaining_, actions).run();
  return actions;
}

}  // namespace shardsim::internal
