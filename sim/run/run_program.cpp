#include "sim/run/run_program.hpp"

#include "sim/run/one_rank_twin.hpp"
#include "sim/run/program_run.hpp"

namespace shardsim::internal {
namespace {

/// Runs a program as often as it takes to settle its doubts. See sim/judges/values/doubts.hpp.
class Inquiry {
 public:
  Inquiry(const Program& program, const Flow& flow, Backend& backend, const RunSettings& settings, bool may_merge)
      : program_(program), flow_(flow), backend_(backend), settings_(settings), may_merge_(may_merge) {
    start();
  }

  bool is_merged() const { return run_->is_merged(); }

  ScenarioResult result() {
    for (;; start()) {
      run_->run(flow_, twin_);
      // Only process 0 has doubts, and it settles them alone.
      const bool must_repeat = settle(run_->comparer().doubts);
      lacked_memory_ = lacked_memory_ || run_->lacked_memory();
      if (backend_.share(must_repeat ? "again" : "", "the end of a program")[0].empty()) break;
    }
    ScenarioResult result = run_->take_result(settlement_, unsettled_);
    result.lacked_memory = lacked_memory_;
    return result;
  }

 private:
  void start() {
    run_.emplace(program_, backend_, settings_, may_merge_,
                 Hearing{.settlement = &settlement_, .is_simulated = backend_.name() == "sim"});
  }

  /// Says whether the rulings may change what the run as declared has found.
  bool settle(const Doubts& doubts) {
    bool has_news = false;
    if (!has_run_in_float64_ && (doubts.suspects_in_float64 || !doubts.by_subject.empty())) {
      has_run_in_float64_ = true;
      constexpr double small = 64 << 20;
      const auto may_wait = [](const auto& entry) { return entry.second.need == Doubt::Need::IfSmall; };
      const bool only_if_small = !doubts.suspects_in_float64 && std::ranges::all_of(doubts.by_subject, may_wait);
      settlement_.in_float64 = run_tracked(Tracker::Rounding::OfFloat64, only_if_small ? small : HUGE_VAL);
      has_news = doubts.suspects_in_float64 || !settlement_.in_float64.failures.empty();
    }
    if (!has_run_as_declared_ && doubts.suspects_as_declared) {
      has_run_as_declared_ = has_news = true;
      settlement_.as_declared = run_tracked(Tracker::Rounding::OfDeclaredTypes, HUGE_VAL);
    }
    return has_news;
  }

  Rulings run_tracked(Tracker::Rounding rounding, double most_bytes) {
    // The rest is for tensors as they are loaded, and for freed memory that the host keeps.
    const double budget = settings_.max_memory / 2;
    Tracker tracker(backend_.host(), rounding, std::min(most_bytes, budget));
    HostBackend backend(&tracker);
    const bool is_in_float64 = rounding == Tracker::Rounding::OfFloat64;
    RunSettings settings = settings_;
    settings.pictures = false;
    settings.reference = settings.reference && is_in_float64;
    Twin twin = twin_;
    ProgramRun run(program_, backend, settings, may_merge_, {&tracker, is_in_float64});
    try {
      if (settings.reference) run_twin(program_, settings, tracker, twin);
      run.run(flow_, twin);
    } catch (const OverBudget&) {
      lacked_memory_ = lacked_memory_ || budget < most_bytes;
      if (is_in_float64) unsettled_ = "a run in float64 would settle it, but needs more than --max-memory";
    } catch (const InputError& error) {
      if (is_in_float64) unsettled_ = fmt::format("a run in float64 would settle it, but is refused: {}", error.what());
    }
    lacked_memory_ = lacked_memory_ || run.lacked_memory();
    return run.take_rulings();
  }

  const Program& program_;
  const Flow& flow_;
  Backend& backend_;
  const RunSettings& settings_;
  bool may_merge_;
  Twin twin_;
  Settlement settlement_;
  bool has_run_in_float64_ = false;
  bool has_run_as_declared_ = false;
  bool lacked_memory_ = false;
  std::string unsettled_ = "a run in float64 would settle it, but does not get that far";
  std::optional<ProgramRun> run_;
};

/// Nothing, in every process, if the run has anything to report but weak checks.
std::optional<ScenarioResult> clean_result(Inquiry& inquiry, Backend& backend) {
  std::optional<ScenarioResult> result;
  try {
    result = inquiry.result();
    const auto is_weak = [](const Warning& warning) { return warning.kind == WarningKind::WeakCheck; };
    if (!result->failures.empty() || !std::ranges::all_of(result->warnings, is_weak)) result.reset();
  } catch (const InputError&) {
    result.reset();
  }
  if (backend.share(result ? "clean" : "", "the end of a program")[0].empty()) return std::nullopt;
  return result;
}

}  // namespace

ScenarioResult run_program(const Program& program, Backend& backend, const RunSettings& settings) {
  const Flow flow = settings.shapes_only ? Flow() : Flow(program);
  // Pictures and each rank's memory are of the program as it was written. So are findings, which name the lines of
  // single ranks: where the merged program has any, it is run again as written.
  for (bool may_merge = !settings.shapes_only && !settings.pictures;; may_merge = false) {
    Inquiry inquiry(program, flow, backend, settings, may_merge);
    if (!inquiry.is_merged()) return inquiry.result();
    if (std::optional<ScenarioResult> result = clean_result(inquiry, backend)) return std::move(*result);
  }
}

}  // namespace shardsim::internal
