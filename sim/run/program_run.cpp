#include "sim/run/program_run.hpp"

#include "sim/judges/order/timeline.hpp"
#include "sim/judges/usage.hpp"
#include "sim/judges/values/expectation_check.hpp"
#include "sim/run/named_roles.hpp"

namespace shardsim::internal {
namespace {

bool counts_memory(const RunSettings& settings) { return settings.shapes_only || settings.pictures; }

/// Lowers a whole program, and sets up its checks. It holds every named value, so it must go before they are run: each
/// is then freed after its last use.
class ProgramWalk {
 public:
  ProgramWalk(const Program& program, CheckedRun& run, const RunSettings& settings, const Flow& flow, Twin& twin,
              ScenarioResult& result, std::vector<const Origin*>& origins)
      : program_(program),
        run_(run),
        settings_(settings),
        result_(result),
        origins_(origins),
        lowering_(run.engine().code(), run.lowering(), run.steps(), [this](const Value& value) { note_named(value); }),
        expectations_(run.engine().code(), run.lowering(), lowering_, run.checker(), program.tolerance, flow, twin) {}
  ProgramWalk(const ProgramWalk&) = delete;
  ProgramWalk& operator=(const ProgramWalk&) = delete;
  ~ProgramWalk() {
    enter_block(0);
    run_.lowering().clear_history();
    run_.checker().set_expected_result(nullptr);
  }

  /// False if a fault cut it short.
  bool lower(const std::vector<Assignment>& assignments) {
    is_merged_ = std::ranges::any_of(assignments, [](const Assignment& assignment) { return assignment.count > 1; });
    has_leaf_steps_ = std::ranges::count(program_.steps, "leaf", &Step::op) > 0;
    for (const Assignment& assignment : assignments) {
      if (assignment.step->op == "backward") last_backward_ = assignment.position;
    }
    try {
      load_tensors();
      for (int iteration = 0; iteration < program_.iterations; ++iteration) {
        if (iteration > 0) renew_leaves(iteration);
        for (const Assignment& assignment : assignments) {
          if (assignment.is_in(iteration)) assignment.step->origin.blame([&] { take(assignment, iteration); });
        }
      }
      return true;
    } catch (const IncompleteGroup& incomplete) {
      // The ranks may well meet, by different steps, so this is no deadlock that can be vouched for.
      if (count_all_to_alls(assignments, incomplete.present) == count_all_to_alls(assignments, incomplete.absent)) {
        origins_.back()->fail(
            "an all_to_all with split sizes must be one step for its whole group; give its operands the same names on "
            "every rank");
      }
      stop(incomplete.kind(), incomplete.what());
    } catch (const Fault& fault) {
      stop(fault.kind(), fault.what());
    } catch (const ShapeMismatch& mismatch) {
      stop(FailureKind::ShapeMismatch, mismatch.what());
    }
    return false;
  }

  std::vector<RankMemory> memory() {
    // The tensors' latest values and their gradients are kept for the next training step.
    Locals kept;
    for (const TensorDeclaration& tensor : program_.tensors) {
      for (const std::string& name : {tensor.name, tensor.name + ".grad"}) {
        std::ranges::move(lowering_.names().registers_of(name), std::back_inserter(kept));
      }
    }
    return memory_by_rank(run_.engine().code(), kept, locals_of(lowering_.leaves()), roles_.roles(), program_.links);
  }

 private:
  void begin(const Origin& origin, StepLabel label) {
    origins_.push_back(&origin);
    run_.begin_step(std::move(label));
  }

  void stop(FailureKind kind, std::string message) {
    run_.log().fail(run_.log().next_place(), kind, std::move(message), true);
  }

  void note_named(const Value& value) {
    keep_picture(value, false);
    roles_.assigned(value->name, value->local, follows_backwards_);
  }

  /// One for each layout that each name takes.
  void keep_picture(const Value& value, bool is_declared) {
    if (!settings_.pictures || !value->is_placed()) return;
    std::vector<Spec>& known = pictured_[value->name];
    if (std::ranges::find(known, value->spec()) != known.end()) return;
    known.push_back(value->spec());
    result_.tensors.push_back({value->name, value->spec(), origins_.back()->source().line, is_declared});
  }

  void load_tensors() {
    for (const TensorDeclaration& tensor : program_.tensors) {
      begin(tensor.origin, {tensor.name, tensor.origin.source()});
      const Value value = tensor.origin.blame([&] { return run_.load(tensor, mix(settings_.seed, tensor.name)); });
      lowering_.declare(tensor.name, value);
      keep_picture(value, true);
      if (counts_memory(settings_)) roles_.declared(tensor, value->local);
    }
  }

  void renew_leaves(int iteration) {
    enter_block(0);
    lowering_.cut_history();
    size_t number = 0;
    for (const TensorDeclaration& tensor : program_.tensors) {
      if (!tensor.requires_grad) continue;
      begin(tensor.origin, {tensor.name, tensor.origin.source(), iteration});
      tensor.origin.blame([&] { lowering_.renew_leaf(number++); });
    }
  }

  void enter_block(int recomputed_block) {
    if (std::exchange(recomputed_block_, recomputed_block) == recomputed_block) return;
    run_.lowering().end_recomputed();
    if (recomputed_block != 0) run_.lowering().begin_recomputed();
  }

  void take(const Assignment& assignment, int iteration) {
    const Step& step = *assignment.step;
    const Recording recorded =
        lowering_.leaves().empty() && !has_leaf_steps_ ? Recording::Ops : Recording::OpsAndReceives;
    run_.lowering().set_recording(assignment.is_recorded ? recorded : Recording::Nothing);
    enter_block(assignment.recomputed_block);
    follows_backwards_ = assignment.position > last_backward_;
    const OnRanks takers(run_.engine().code(), lowering_.outsiders().takers_of(step, assignment.ranks));
    begin(step.origin, {step.subject, step.source ? *step.source : step.origin.source(), iteration});
    result_.steps += assignment.count;
    const StepTaken taken{&step, assignment.position, iteration};
    run_.steps().set_seed(taken.seed(settings_.seed));
    expectations_.prepare(taken);
    const Values values = lowering_.lower(step, assignment.ranks);
    // What can be checked of a placed step that only some ranks take depends on which steps made its operands.
    const bool is_for_some = assignment.count > 1 || assignment.ranks != run_.engine().world().everyone();
    if (is_merged_ && is_for_some && std::ranges::any_of(values, &ValueData::is_placed))
      refuse("this program must be run as it was written");
    expectations_.add(values);
  }

  int64_t count_all_to_alls(const std::vector<Assignment>& assignments, int rank) const {
    int64_t count = 0;
    for (const Assignment& assignment : assignments) {
      if (assignment.step->op != "all_to_all" || !assignment.ranks->has(rank)) continue;
      const std::vector<int>& iterations = assignment.step->when.iterations;
      count += iterations.empty() ? program_.iterations : std::ssize(iterations);
    }
    return count;
  }

  const Program& program_;
  CheckedRun& run_;
  const RunSettings& settings_;
  ScenarioResult& result_;
  /// Of each of the run's steps.
  std::vector<const Origin*>& origins_;
  ProgramLowering lowering_;
  ExpectationCheck expectations_;
  std::map<std::string, std::vector<Spec>> pictured_;
  bool is_merged_ = false;
  bool has_leaf_steps_ = false;
  int recomputed_block_ = 0;
  NamedRoles roles_;
  size_t last_backward_ = SIZE_MAX;
  bool follows_backwards_ = false;
};

}  // namespace

ProgramRun::ProgramRun(const Program& program, Backend& backend, const RunSettings& settings, bool may_merge,
                       Hearing hearing)
    : program_(program),
      settings_(settings),
      checked_(program.ranks, program.mesh, backend, settings, true, hearing),
      assignments_(assign_steps(program, checked_.engine().world())) {
  checked_.set_transport(program.transport);
  is_merged_ = may_merge && merge_alike_ranks(assignments_, checked_.engine().world());
}

void ProgramRun::run(const Flow& flow, Twin& twin) {
  std::vector<const Origin*> origins;
  bool is_complete = false;
  {
    ProgramWalk walk(program_, checked_, settings_, flow, twin, result_, origins);
    is_complete = walk.lower(assignments_);
    if (counts_memory(settings_)) result_.memory = walk.memory();
  }
  Engine& engine = checked_.engine();
  result_.traffic = traffic_of(engine.code(), program_.links);
  if (settings_.pictures)
    result_.timeline = draw_timeline(engine.code(), checked_.log().steps, is_complete, program_.transport);
  try {
    checked_.run(is_complete);
  } catch (const StepRefusal& refusal) {
    origins[refusal.step()]->fail(refusal.what());
  } catch (const Refusal& refusal) {
    program_.tensors_origin.fail(refusal.what());
  }
  // A run that a failure cut short still holds tensors, and another may follow it.
  if (!engine.is_waiting()) engine.discard_code();
}

ScenarioResult ProgramRun::take_result(const Settlement& settlement, std::string_view unsettled) {
  FindingsLog& log = checked_.log();
  comparer().warn_of_weak_checks(settlement, unsettled, log);
  result_.failures = log.take_failures();
  result_.warnings = std::move(log.warnings);
  result_.checks = log.checks;
  result_.forced_rules = log.forced_rules;
  result_.checks_not_run = log.checks_not_run;
  // A skipped check is no pass, unless the scenario says that it expects one.
  const auto skipped = std::ranges::find(result_.warnings, WarningKind::NotChecked, &Warning::kind);
  if (skipped != result_.warnings.end() && result_.failures.empty() && !program_.may_skip_checks) {
    program_.steps_origin.fail(fmt::format(
        R"({}; make line {} one step for the whole mesh, on operands that all its ranks hold, or put "not_checked" in "expect_warnings")",
        skipped->message, skipped->source.line));
  }
  return std::move(result_);
}

Rulings ProgramRun::take_rulings() {
  Rulings rulings = std::move(comparer().rulings);
  for (const auto& [place, failure] : checked_.log().failures()) {
    if (!checked_.log().is_moot(place)) rulings.failures.emplace(place, failure);
  }
  // What is found without a check, such as a rank's refusal of its data, is this run's own affair.
  std::erase_if(rulings.failures, [&](const auto& entry) { return !rulings.visited.contains(entry.first); });
  return rulings;
}

}  // namespace shardsim::internal
