#include "sim/judges/rules/rule_check.hpp"
#include "core/tensor/device.hpp"

#include <algorithm>

#include "sim/judges/rules/explain.hpp"
#include "sim/judges/rules/replay.hpp"
#include "sim/model/rule_entry.hpp"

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

class EntryCheck {
 public:
  EntryCheck(const RuleEntry& entry, const RuleSettings& settings)
      : entry_(entry), settings_(settings), call_(entry.validator.problem().call()), shrinker_(entry.validator) {}

  RuleOutcome run() {
    std::vector<Rule> stated;
    stated.reserve(entry_.statements.size());
    for (const RuleEntry::Statement& statement : entry_.statements) stated.push_back(statement.rule);
    const std::vector<Decision> decisions = decide(stated);
    outcome_.verdicts.reserve(stated.size());
    for (size_t i = 0; i < stated.size(); ++i) check(entry_.statements[i], decisions[i]);

    if (stated.empty()) discover();
    if (entry_.complete) find_missing(*entry_.complete, stated);
    return std::move(outcome_);
  }

 private:
  std::vector<Decision> decide(const std::vector<Rule>& list) const {
    return entry_.validator.decide(list, settings_.seed, settings_.special_values || entry_.special_values);
  }

  /// Returns the counterexample in words, if `shown` asks for one.
  std::string add_verdict(const Rule& rule, const Decision& decision, bool discovered,
                          std::optional<Condition> shown = std::nullopt) {
    const RuleProblem& problem = entry_.validator.problem();
    RuleVerdict& verdict = outcome_.verdicts.emplace_back(RuleVerdict{problem.op->name, call_, to_string(rule),
                                                                      std::string(name_of(decision.verdict())),
                                                                      decision.trials, discovered});
    for (const Special special : decision.broken_by) verdict.broken_by.emplace_back(word_for(special));
    const std::optional<Condition> condition =
        !shown && (settings_.all_counterexamples || settings_.pictures) ? tamest_refutation(decision) : shown;
    if (!condition) return "";
    const Counterexample example = shrinker_.shrink(rule, decision, *condition);
    verdict.counterexample = replay_scenario(problem, example);
    if (shown || settings_.pictures) verdict.explanation = explain(example);
    return shown ? "\n" + verdict.explanation : "";
  }

  void fail(std::string kind, const Rule& rule, std::string_view complaint, const SourceLine& source) {
    const std::string at = to_string(rule);
    std::ranges::find(outcome_.verdicts.rbegin(), outcome_.verdicts.rend(), at, &RuleVerdict::rule)->is_blamed = true;
    outcome_.failures.push_back({std::move(kind), at, fmt::format("{}: {}  {}", call_, at, complaint), source});
  }

  void check(const RuleEntry::Statement& statement, const Decision& decision) {
    const Verdict verdict = decision.verdict();
    if (statement.expected ? verdict == *statement.expected && decision.trials > 0 : decision.holds(entry_.assume)) {
      add_verdict(statement.rule, decision, false);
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
    fail(statement.expected ? "expectation" : "invalid_rule", statement.rule, complaint, statement.source);
  }

  void discover() {
    constexpr size_t most_drawn = 4096;
    const std::vector<Rule> rules = entry_.validator.candidates(discovered_partials);
    const std::vector<Decision> decisions = decide(rules);
    const bool lists_all = settings_.pictures && rules.size() <= most_drawn;
    for (size_t i = 0; i < rules.size(); ++i) {
      if (lists_all || decisions[i].verdict() != Verdict::Invalid) add_verdict(rules[i], decisions[i], true);
    }
  }

  void find_missing(const std::vector<Reduction>& partials, const std::vector<Rule>& stated) {
    std::vector<Rule> rules = entry_.validator.candidates(partials);
    std::erase_if(rules, has_only_replicated_inputs);
    const std::vector<Decision> decisions = decide(rules);
    for (size_t i = 0; i < rules.size(); ++i) {
      if (decisions[i].verdict() != Verdict::Always || std::ranges::find(stated, rules[i]) != stated.end()) continue;
      if (std::ranges::count(outcome_.verdicts, to_string(rules[i]), &RuleVerdict::rule) == 0) {
        add_verdict(rules[i], decisions[i], true);
      }
      fail("missing_rule", rules[i], fmt::format("held in all {} trials, but is not claimed", decisions[i].trials),
           entry_.source);
    }
  }

  const RuleEntry& entry_;
  const RuleSettings& settings_;
  std::string call_;
  Shrinker shrinker_;
  RuleOutcome outcome_;
};

}  // namespace

RuleOutcome check_rule_entry(const RuleEntry& entry, const RuleSettings& settings) {
  if (settings.device != nullptr && !settings.device->is_host()) {
    RuleEntry moved = entry;
    moved.validator.run_on(settings.device);
    return EntryCheck(moved, settings).run();
  }
  return EntryCheck(entry, settings).run();
}

}  // namespace shardsim::internal
