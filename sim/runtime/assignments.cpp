#include "sim/runtime/assignments.hpp"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "core/base/random.hpp"

namespace shardsim::internal {
namespace {

Ranks takers_of(const When& when, World& world) {
  Ranks ranks = when.ranks.empty() ? world.everyone() : world.set_of(when.ranks);
  for (const auto& [axes, places] : when.coordinates) {
    const Groups& groups = *world.groups(axes.mesh, axes.dims);
    std::vector<int> members;
    for (const int first : groups.partition->first_rank) {
      for (const int place : places) members.push_back(groups.member(first, place));
    }
    ranks = world.overlap(ranks, world.set_of(members));
  }
  if (ranks->empty()) when.origin.fail("no rank meets all of these, so the step would never run");
  return ranks;
}

bool do_the_same(const Assignment& a, const Assignment& b) {
  const Step& x = *a.step;
  const Step& y = *b.step;
  return x.operation == y.operation && x.when.iterations == y.when.iterations && x.outputs == y.outputs &&
         x.operands == y.operands && x.expect == y.expect;
}

std::vector<Assignment> with_twins_merged(const std::vector<Assignment>& written, World& world) {
  std::vector<Assignment> merged;
  // By rank: where the last run of twins that it was in began.
  std::vector<size_t> run_of;
  for (size_t first = 0, end = 1; first < written.size(); first = end++) {
    std::vector<Ranks> takers{written[first].ranks};
    for (; end < written.size(); ++end) {
      const Ranks next = written[end].ranks;
      if (!world.overlap(takers.back(), next)->empty() || !do_the_same(written[end - 1], written[end])) break;
      if (written[end - 1].step->source != written[end].step->source) break;
      if (written[end - 1].recomputed_block != written[end].recomputed_block) break;
      run_of.resize(world.size(), SIZE_MAX);
      for (const int rank : takers.back()->ranks()) run_of[rank] = first;
      if (std::ranges::any_of(next->ranks(), [&](int rank) { return run_of[rank] == first; })) break;
      takers.push_back(next);
    }
    merged.emplace_back(written[end - 1]).ranks = world.unite(takers);
  }
  return merged;
}

/// A backward follows each step's own ranks, a check is counted and numbers are drawn for each step, and messages and
/// split sizes are matched in the order written. All other steps mean the same to a rank whoever takes them with it.
bool may_be_shared(const Assignment& assignment) {
  const Operation& operation = assignment.step->operation;
  if (assignment.is_recorded || assignment.step->expect) return false;
  if (std::holds_alternative<operation::Collective>(operation)) return assignment.step->operands.size() < 2;
  if (const auto* call = std::get_if<operation::Call>(&operation)) return call->op->draw == Draw::None;
  return std::holds_alternative<operation::ForEach>(operation) ||
         std::holds_alternative<operation::ToLocal>(operation) ||
         std::holds_alternative<operation::Identity>(operation) ||
         std::holds_alternative<operation::Coordinate>(operation) ||
         std::holds_alternative<operation::GroupSize>(operation);
}

/// The steps of one set of ranks, among steps whose sets are all equal or apart.
using Run = std::vector<Assignment*>;

uint64_t hash_of(const Run& run) {
  uint64_t hash = 0;
  for (const Assignment* assignment : run) {
    hash = mix(hash, assignment->step->op);
    for (const std::string& name : assignment->step->outputs) hash = mix(hash, name);
    for (const Operand& operand : assignment->step->operands) hash = mix(hash, operand.name);
    if (const auto* call = std::get_if<operation::Call>(&assignment->step->operation))
      hash = mix(hash, call->args.hash());
  }
  return hash;
}

/// The first of some equal runs gets the ranks of all, and the others get none.
void share_equal_runs(const std::vector<Run>& runs, World& world) {
  if (runs.size() < 2) return;
  const auto is_same = [](const Assignment* a, const Assignment* b) { return do_the_same(*a, *b); };
  std::unordered_map<uint64_t, std::pair<const Run*, std::vector<Ranks>>> kinds;
  for (const Run& run : runs) {
    auto& [first, takers] = kinds[hash_of(run)];
    if (first != nullptr && !std::ranges::equal(*first, run, is_same)) continue;
    takers.push_back(run[0]->ranks);
    if (first == nullptr) {
      first = &run;
      continue;
    }
    for (Assignment* assignment : run) assignment->ranks = world.nobody();
  }
  for (const auto& [hash, kind] : kinds) {
    const Ranks all = world.unite(kind.second);
    for (Assignment* assignment : *kind.first) {
      assignment->ranks = all;
      assignment->count = static_cast<int>(kind.second.size());
    }
  }
}

}  // namespace

bool takes_gradient(const Step& step) {
  const auto expects_one = [](const Expectation& item) { return item.gradient.has_value(); };
  return step.op == "backward" || (step.expect && std::ranges::any_of(step.expect->items, expects_one));
}

std::vector<Assignment> assign_steps(const Program& program, World& world) {
  std::vector<Ranks> takers;
  takers.reserve(program.steps.size());
  for (const Step& step : program.steps) takers.push_back(takers_of(step.when, world));
  std::vector<Assignment> written;
  written.reserve(program.order.size());
  for (const auto& [step, block] : program.order) {
    written.push_back(
        {.step = &program.steps[step], .position = written.size(), .ranks = takers[step], .recomputed_block = block});
  }

  bool precedes_backward = false;
  for (auto assignment = written.rbegin(); assignment != written.rend(); ++assignment) {
    precedes_backward = precedes_backward || takes_gradient(*assignment->step);
    assignment->is_recorded = precedes_backward;
  }
  return with_twins_merged(written, world);
}

bool merge_alike_ranks(std::vector<Assignment>& assignments, World& world) {
  std::vector<Run> runs;
  std::unordered_map<Ranks, size_t> run_of;
  std::vector<bool> is_busy;
  const auto end_runs = [&] {
    if (runs.empty()) return;
    for (const auto& entry : std::exchange(run_of, {})) {
      for (const int rank : entry.first->ranks()) is_busy[rank] = false;
    }
    share_equal_runs(std::exchange(runs, {}), world);
  };
  for (Assignment& assignment : assignments) {
    if (assignment.ranks == world.everyone() || !may_be_shared(assignment)) {
      end_runs();
      continue;
    }
    if (!run_of.contains(assignment.ranks)) {
      const std::vector<int> ranks = assignment.ranks->ranks();
      is_busy.resize(world.size());
      if (std::ranges::any_of(ranks, [&](int rank) -> bool { return is_busy[rank]; })) end_runs();
      for (const int rank : ranks) is_busy[rank] = true;
      run_of.emplace(assignment.ranks, runs.size());
      runs.emplace_back();
    }
    runs[run_of.at(assignment.ranks)].push_back(&assignment);
  }
  end_runs();
  return std::erase_if(assignments, [](const Assignment& assignment) { return assignment.ranks->empty(); }) > 0;
}

}  // namespace shardsim::internal
