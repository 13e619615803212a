#include "sim/judges/rules/rule_check.hpp"

#include <algorithm>

#include "core/tensor/device.hpp"
#include "sim/judges/proofs/rule_proofs.hpp"
#include "sim/judges/rules/explain.hpp"

namespace shardsim::internal {
namespace {

using namespace rules;

std::string_view phrase_for(Verdict verdict) {
  constexpr std::array<std::string_view, 4> phrases{"holds at every size tried", "holds only when no shard is empty",
                                                    "holds only on even shards", "does not hold"};
  return phrases[static_cast<size_t>(verdict)];
}

std::string_view word_for(Special special) {
  constexpr std::array<std::string_view, 4> names{"", "nan", "inf", "extreme integers"};
  return names[static_cast<size_t>(special)];
}

/// The most demanding condition under which the rule broke: the tamer its shards, the more a counterexample shows.
std::optional<Condition> tamest_refutation(const Decision& decision) {
  for (const Condition condition : {Condition::Even, Condition::Nonempty, Condition::Always}) {
    if (decision.under(condition).refuted_by) return condition;
  }
  return std::nullopt;
}

bool has_only_replicated_inputs(const Rule& rule) {
  return std::ranges::all_of(
      rule.inputs, [](const Placements& input) { return std::ranges::all_of(input, &Placement::is_replicate); });
}

std::vector<Scalar> elements_of(const Tensor& tensor) {
  std::vector<Scalar> elements(tensor.numel());
  for (int64_t i = 0; i < tensor.numel(); ++i) elements[i] = tensor.at(i);
  return elements;
}

Replay replay_of(const RuleProblem& problem, const Counterexample& example) {
  const Dims& mesh = example.size_case->mesh;
  Replay replay{{mesh.begin(), mesh.end()}, {}, example.outputs.size(), problem.op, problem.args};
  for (size_t i = 0; i < example.inputs.size(); ++i) {
    const Tensor& whole = example.inputs[i];
    Replay::Input& input =
        replay.inputs.emplace_back(Replay::Input{{whole.shape().begin(), whole.shape().end()}, whole.dtype()});
    const Placements& placements = example.rule.inputs[i];
    for (const Placement& placement : placements) input.placements.push_back(to_string(placement));
    if (std::ranges::none_of(placements, [](const Placement& placement) { return placement.is_partial(); })) {
      input.data = elements_of(whole);
      continue;
    }
    for (int rank = 0; rank < example.size_case->ranks(); ++rank)
      input.shards.push_back(elements_of(held_by(example.placed_inputs[i], rank)));
  }
  return replay;
}

class EntryCheck {
 public:
  EntryCheck(const RuleEntry& entry, const Validator& validator, const RuleSettings& settings)
      : entry_(entry),
        validator_(validator),
        settings_(settings),
        call_(entry.problem.call()),
        shrinker_(validator),
        coverage_(validator.coverage()),
        proofs_(validator, coverage_.steered, settings.seed) {}

  RuleOutcome run() {
    std::vector<Rule> stated;
    stated.reserve(entry_.statements.size());
    for (const RuleEntry::Statement& statement : entry_.statements) stated.push_back(statement.rule);
    const std::vector<Decision> decisions = decide(stated);
    outcome_.verdicts.reserve(stated.size());
    for (size_t i = 0; i < stated.size(); ++i) check(entry_.statements[i], decisions[i]);

    if (stated.empty()) discover();
    if (entry_.complete) find_missing(entry_.complete->partials, stated);
    warn_of_gaps();
    return std::move(outcome_);
  }

 private:
  std::vector<Decision> decide(const std::vector<Rule>& list) {
    std::vector<Decision> decisions =
        validator_.decide(list, settings_.seed, settings_.special_values || entry_.special_values, coverage_.steered);
    proofs_.judge(list, decisions);
    return decisions;
  }

  /// Returns the counterexample in words, if `shown` asks for one.
  std::string add_verdict(const Rule& rule, const Decision& decision, bool discovered,
                          std::optional<Condition> shown = std::nullopt) {
    const RuleProblem& problem = validator_.problem();
    RuleVerdict& verdict = outcome_.verdicts.emplace_back(RuleVerdict{problem.op->name, call_, to_string(rule),
                                                                      std::string(name_of(decision.verdict())),
                                                                      decision.trials, discovered});
    for (const Special special : decision.broken_by) verdict.broken_by.emplace_back(word_for(special));
    if (decision.verdict() != Verdict::Invalid) {
      const auto needs = static_cast<Condition>(decision.verdict());
      if (decision.is_proved(needs)) {
        verdict.proof = proofs_.proof(rule, needs);
      } else {
        verdict.unproved_because = proofs_.why_unproved(rule, decision, needs);
      }
    }
    const std::optional<Condition> condition =
        !shown && (settings_.all_counterexamples || settings_.pictures) ? tamest_refutation(decision) : shown;
    if (!condition) return "";
    const Counterexample example = shrinker_.shrink(rule, decision, *condition);
    verdict.counterexample = replay_of(problem, example);
    if (shown || settings_.pictures) verdict.explanation = explain(example);
    return shown ? "\n" + verdict.explanation : "";
  }

  void fail(FailureKind kind, const Rule& rule, std::string_view complaint, const Origin& origin) {
    const std::string at = to_string(rule);
    std::ranges::find(outcome_.verdicts.rbegin(), outcome_.verdicts.rend(), at, &RuleVerdict::rule)->is_blamed = true;
    outcome_.failures.push_back({kind, at, fmt::format("{}: {}  {}", call_, at, complaint), origin.source()});
  }

  void check(const RuleEntry::Statement& statement, const Decision& decision) {
    const Verdict verdict = decision.verdict();
    if (statement.expected ? verdict == *statement.expected && decision.trials > 0 : decision.holds(entry_.assume)) {
      add_verdict(statement.rule, decision, false);
      const Verdict claimed = statement.expected.value_or(verdict_for(entry_.assume));
      if (settings_.require_proof && claimed != Verdict::Invalid &&
          !decision.is_proved(static_cast<Condition>(claimed))) {
        fail(FailureKind::WeakCheck, statement.rule, "is only tested\n" + outcome_.verdicts.back().unproved_because,
             statement.origin);
      }
      return;
    }
    const Verdict wanted = statement.expected.value_or(verdict_for(entry_.assume));
    std::string complaint(decision.trials == 0 ? "could not be tried: no values gave a finite result"
                                               : phrase_for(verdict));
    if (statement.expected) complaint += fmt::format(", but \"{}\" was expected", name_of(wanted));
    const bool is_too_hopeful = wanted != Verdict::Invalid && !decision.holds(static_cast<Condition>(wanted));
    std::optional<Condition> shown = tamest_refutation(decision);
    if (is_too_hopeful && wanted != Verdict::Always && decision.under(static_cast<Condition>(wanted)).refuted_by) {
      shown = static_cast<Condition>(wanted);
    }
    complaint += add_verdict(statement.rule, decision, false, shown);
    if (is_too_hopeful && decision.trials > 0 && !decision.under(static_cast<Condition>(wanted)).refuted_by) {
      complaint += fmt::format("\nno size that was tried makes every shard {}", name_of(wanted));
    } else if (!statement.expected && verdict != Verdict::Invalid) {
      complaint += fmt::format("\nadd \"assume\": \"{}\" if the shards are always so", name_of(verdict));
    }
    fail(statement.expected ? FailureKind::Expectation : FailureKind::InvalidRule, statement.rule, complaint,
         statement.origin);
  }

  void warn(const std::string& rule, const std::string& message) {
    outcome_.warnings.push_back(
        {WarningKind::WeakCheck, fmt::format("{}: {}", call_, message), rule, entry_.origin.source()});
  }

  /// A counterexample stands whatever was left untried, so only a rule that holds is weakened. A proved one is too, as
  /// the trials are what holds its formula to the kernel.
  void warn_of_gaps() {
    constexpr size_t most_gaps = 8;
    const auto holds = [](const RuleVerdict& verdict) { return verdict.verdict != name_of(Verdict::Invalid); };
    const auto first = std::ranges::find_if(outcome_.verdicts, holds);
    if (first == outcome_.verdicts.end()) return;
    for (const RuleVerdict& verdict : outcome_.verdicts) {
      if (!holds(verdict) || verdict.trials >= trials_to_hold / 10) continue;
      warn(verdict.rule,
           fmt::format("{} rests on only {} trials, as the op refuses most values or gives no finite result; "
                       "a \"range\" for its inputs may help",
                       verdict.rule, verdict.trials));
      break;
    }
    const std::vector<std::string>& gaps = coverage_.gaps;
    if (gaps.empty()) return;
    const auto others = std::ranges::count_if(outcome_.verdicts, holds) - 1;
    std::string message =
        others == 0 ? first->rule + " holds" : fmt::format("{} and {} more hold", first->rule, others);
    message += ", but a part of the op was never tried";
    for (size_t i = 0; i < std::min(gaps.size(), most_gaps); ++i) message += "\n" + gaps[i];
    if (gaps.size() > most_gaps) message += fmt::format("\nand {} more", gaps.size() - most_gaps);
    warn(first->rule, message);
  }

  void discover() {
    constexpr size_t most_drawn = 4096;
    const std::vector<Rule> rules = validator_.candidates(discovered_partials);
    const std::vector<Decision> decisions = decide(rules);
    const bool lists_all = settings_.pictures && rules.size() <= most_drawn;
    for (size_t i = 0; i < rules.size(); ++i) {
      if (lists_all || decisions[i].verdict() != Verdict::Invalid) add_verdict(rules[i], decisions[i], true);
    }
  }

  void find_missing(const std::vector<Reduction>& partials, const std::vector<Rule>& stated) {
    std::vector<Rule> rules = validator_.candidates(partials);
    std::erase_if(rules, has_only_replicated_inputs);
    const std::vector<Decision> decisions = decide(rules);
    for (size_t i = 0; i < rules.size(); ++i) {
      if (decisions[i].verdict() != Verdict::Always || std::ranges::find(stated, rules[i]) != stated.end()) continue;
      if (std::ranges::count(outcome_.verdicts, to_string(rules[i]), &RuleVerdict::rule) == 0) {
        add_verdict(rules[i], decisions[i], true);
      }
      fail(FailureKind::MissingRule, rules[i],
           fmt::format("held in all {} trials, but is not claimed", decisions[i].trials), entry_.origin);
    }
  }

  const RuleEntry& entry_;
  const Validator& validator_;
  const RuleSettings& settings_;
  std::string call_;
  Shrinker shrinker_;
  Coverage coverage_;
  RuleProofs proofs_;
  RuleOutcome outcome_;
};

}  // namespace

RuleCheck::RuleCheck(RuleEntry entry)
    : entry_(std::move(entry)), validator_(entry_.origin.blame([&] { return Validator(entry_.problem); })) {
  if (const auto& complete = entry_.complete)
    complete->origin.blame([&] { validator_.check_sweep(complete->partials); });
  for (RuleEntry::Statement& statement : entry_.statements) {
    statement.rule = statement.origin.blame([&] { return validator_.checked(statement.rule); });
  }
  if (entry_.statements.empty()) entry_.origin.blame([&] { validator_.check_sweep(discovered_partials); });
}

RuleOutcome RuleCheck::run(const RuleSettings& settings) const {
  if (settings.device == nullptr || settings.device->is_host()) return EntryCheck(entry_, validator_, settings).run();
  Validator moved = validator_;
  moved.run_on(settings.device);
  return EntryCheck(entry_, moved, settings).run();
}

}  // namespace shardsim::internal
