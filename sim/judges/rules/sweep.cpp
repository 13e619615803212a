#include "sim/judges/rules/sweep.hpp"

#include <map>

#include "sim/judges/rules/leads.hpp"
#include "sim/judges/rules/trial.hpp"

namespace shardsim::internal::rules {
namespace {

constexpr int most_rounds = 256;
/// A condition that no trial has met by then is taken to be out of reach.
constexpr int rounds_to_meet = 8;

/// One way to place one input or output, which many rules share. Each cache notes when it was filled.
struct Slot {
  const Placements* placements;
  /// Counts inputs, then outputs.
  int tensor;
  ElementLayout layout;
  int64_t cut_at = -1;
  /// For an input; empty if this trial's values cannot be placed so.
  Placed placed;
  int64_t placed_at = -1;
  /// For an output.
  bool is_right = false;
  int64_t judged_at = -1;
};

struct Candidate {
  Decision* decision;
  std::vector<int> outputs;
  /// The conditions that are neither refuted nor settled.
  Conditions open;
  /// Those that some size has met, and that the present size meets.
  Conditions reachable = 0;
  Conditions met = 0;
};

/// The rules that one local run serves.
struct Group {
  std::vector<int> inputs;
  std::vector<Candidate> candidates;
};

class Sweep {
 public:
  Sweep(const RuleProblem& problem, const TrialOp& trial_op, std::span<const SweptRule> rules, Special special)
      : problem_(problem), trial_op_(trial_op), special_(special) {
    std::map<std::vector<int>, size_t> group_of;
    std::vector<int> key;
    for (const SweptRule& swept : rules) {
      key.clear();
      for (const Placements& input : swept.rule->inputs) key.push_back(slot_for(key.size(), input));
      Candidate candidate{swept.decision, {}, swept.conditions};
      for (const Placements& output : swept.rule->outputs) {
        candidate.outputs.push_back(slot_for(key.size() + candidate.outputs.size(), output));
      }
      if (!trial_op.op().local_shape_param.empty()) key.push_back(candidate.outputs.front());
      const auto [entry, is_new] = group_of.try_emplace(key, groups_.size());
      if (is_new) groups_.push_back({{key.begin(), key.begin() + std::ssize(problem.inputs)}, {}});
      groups_[entry->second].candidates.push_back(std::move(candidate));
    }
  }

  void run(const SizeCases& size_cases, uint64_t seed) {
    const auto is_free = [](const auto& size_case) { return !size_case->leads; };
    const int64_t free = std::max<int64_t>(1, std::ranges::count_if(size_cases, is_free));
    const int64_t repeats = std::max<int64_t>(2, ceil_div(trials_to_hold, free));
    for (int round = 0; round < most_rounds && !groups_.empty(); ++round) {
      for (size_t i = 0; i < size_cases.size() && !groups_.empty(); ++i) {
        const bool has_leads = !is_free(size_cases[i]);
        if (has_leads && round > 0) continue;
        visit(size_cases[i], mix(mix(seed, round), i), has_leads ? turns_at(*size_cases[i]) : repeats);
        // Every rule sees every size once before it may be settled.
        if (round > 0 || i + 1 == size_cases.size()) settle(round);
        drop_finished();
      }
    }
  }

 private:
  int slot_for(size_t tensor, const Placements& placements) {
    if (slots_of_.size() <= tensor) slots_of_.resize(tensor + 1);
    for (const int slot : slots_of_[tensor]) {
      if (*slots_[slot].placements == placements) return slot;
    }
    slots_.push_back({&placements, static_cast<int>(tensor)});
    return slots_of_[tensor].emplace_back(static_cast<int>(slots_.size()) - 1);
  }

  Conditions cut(const std::vector<int>& slots, const SizeCase& size_case) {
    Conditions met = all_conditions;
    for (const int index : slots) {
      Slot& slot = slots_[index];
      if (std::exchange(slot.cut_at, visits_) != visits_) {
        const auto output = slot.tensor - std::ssize(size_case.inputs);
        slot.layout.assign(size_case.mesh, output < 0 ? size_case.inputs[slot.tensor] : size_case.outputs[output].shape,
                           *slot.placements);
      }
      met &= slot.layout.meets();
    }
    return met;
  }

  void visit(const std::shared_ptr<const SizeCase>& size_case, uint64_t seed, int64_t repeats) {
    ++visits_;
    std::vector<Group*> concerned;
    for (Group& group : groups_) {
      const Conditions met_by_inputs = cut(group.inputs, *size_case);
      for (Candidate& candidate : group.candidates) {
        candidate.met = met_by_inputs & cut(candidate.outputs, *size_case);
        candidate.reachable |= candidate.met;
      }
      concerned.push_back(&group);
    }
    for (int64_t repeat = 0; repeat < repeats; ++repeat) {
      std::erase_if(concerned, [](const Group* group) { return std::ranges::none_of(group->candidates, has_stake); });
      if (concerned.empty()) return;
      const Witness witness{size_case, {mix(seed, repeat), static_cast<int>(repeat)}};
      const std::optional<Trial> trial = Trial::draw(problem_, trial_op_, *size_case, witness.draw, special_);
      if (!trial) continue;
      ++trials_;
      for (Group* group : concerned) try_group(*group, *trial, witness);
    }
  }

  static bool has_stake(const Candidate& candidate) { return (candidate.open & candidate.met) != 0; }

  const Placed& place(Slot& slot, const Trial& trial) const {
    if (std::exchange(slot.placed_at, trials_) == trials_) return slot.placed;
    const bool is_partial = slot.layout.is_partial();
    const Pieces pieces = is_partial ? trial.split(slot.tensor, *slot.placements) : Pieces();
    return slot.placed = is_partial && pieces.empty() ? Placed() : trial.place(slot.tensor, slot.layout, pieces);
  }

  void try_group(Group& group, const Trial& trial, const Witness& witness) {
    inputs_.clear();
    for (const int slot : group.inputs) {
      if (inputs_.emplace_back(&place(slots_[slot], trial))->empty()) return;
    }
    LocalRun run(trial, inputs_, slots_[group.candidates.front().outputs.front()].layout);
    ++runs_;
    const auto is_right = [&](int index) {
      Slot& slot = slots_[index];
      if (std::exchange(slot.judged_at, runs_) != runs_) {
        slot.is_right = !run.judge(slot.tensor - static_cast<int>(inputs_.size()), slot.layout);
      }
      return slot.is_right;
    };
    for (Candidate& candidate : group.candidates) {
      if (has_stake(candidate)) record(candidate, std::ranges::all_of(candidate.outputs, is_right), witness);
    }
  }

  static void record(Candidate& candidate, bool passed, const Witness& witness) {
    ++candidate.decision->trials;
    for (const Condition condition : every_condition) {
      if ((candidate.met & only(condition)) == 0) continue;
      Decision::Evidence& evidence = candidate.decision->under(condition);
      if (passed) {
        ++evidence.passed;
      } else if (!evidence.refuted_by) {
        evidence.refuted_by = witness;
      }
    }
    if (!passed) candidate.open &= ~candidate.met;
  }

  /// Closes the rules that have enough trials behind each condition that they might still be said to hold under.
  void settle(int round) {
    for (Group& group : groups_) {
      for (Candidate& candidate : group.candidates) {
        const auto is_settled = [&](Condition condition) {
          const int passed = candidate.decision->under(condition).passed;
          return (candidate.open & candidate.reachable & only(condition)) == 0 || passed >= trials_to_hold ||
                 (passed == 0 && round >= rounds_to_meet);
        };
        const bool is_unconditional = (candidate.open & only(Condition::Always)) != 0;
        if (is_unconditional ? is_settled(Condition::Always) : std::ranges::all_of(every_condition, is_settled)) {
          candidate.open = 0;
        }
      }
    }
  }

  void drop_finished() {
    for (Group& group : groups_) {
      std::erase_if(group.candidates, [](const Candidate& candidate) { return candidate.open == 0; });
    }
    std::erase_if(groups_, [](const Group& group) { return group.candidates.empty(); });
  }

  const RuleProblem& problem_;
  const TrialOp& trial_op_;
  Special special_;
  std::vector<Slot> slots_;
  std::vector<std::vector<int>> slots_of_;
  std::vector<Group> groups_;
  std::vector<const Placed*> inputs_;
  int64_t visits_ = 0;
  int64_t trials_ = 0;
  int64_t runs_ = 0;
};

}  // namespace

void sweep(const RuleProblem& problem, const TrialOp& trial_op, const SizeCases& size_cases,
           std::span<const SweptRule> rules, uint64_t seed, Special special) {
  if (!size_cases.empty()) Sweep(problem, trial_op, rules, special).run(size_cases, seed);
}

}  // namespace shardsim::internal::rules
