#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/ops/registry.hpp"
#include "sim/input/json/node.hpp"
#include "sim/model/findings.hpp"

// The validator as a scenario sees it: one entry of "rules" in, its verdicts and failures out.
namespace shardsim::internal {

struct RuleEntry;

struct RuleVerdict {
  std::string op;
  /// The op with its arguments, for people: "mean(dim=[0])".
  std::string call;
  std::string rule;
  /// "always", "nonempty", "even" or "invalid".
  std::string verdict;
  int trials = 0;
  /// Found by discovery, and not named by the entry.
  bool discovered = false;
  /// A scenario, as JSON text, that fails when it is run; empty if there is none.
  std::string counterexample;
  /// The kinds of special value that break a rule which otherwise holds, where those were tried.
  std::vector<std::string> broken_by;
  /// The counterexample in words, where a failure shows it or pictures are kept.
  std::string explanation;
  /// Whether a failure is about it.
  bool is_blamed = false;
  /// Which entry of the scenario's "rules" it belongs to.
  int entry = 0;
};

struct RuleSettings {
  uint64_t seed = 0;
  /// Gives every verdict below "always" a counterexample, and not only a refuted claim.
  bool all_counterexamples = false;
  /// Also tries NaN, infinities and extreme integers.
  bool special_values = false;
  /// Where the op is run in each trial; null for the host.
  Device* device = nullptr;
  /// Explains every counterexample, and lists what discovery refutes too, unless that is too much to draw.
  bool pictures = false;
};

struct RuleOutcome {
  std::vector<RuleVerdict> verdicts;
  std::vector<Failure> failures;
};

/// Reads one entry. Throws InputError, also for an op that runs at no size. Without `accepts_abstract`, the op
/// is only ever given data.
std::shared_ptr<const RuleEntry> load_rule_entry(const Node& node, const Registry& registry,
                                                 bool accepts_abstract = true);

/// Depends on nothing but its arguments, so entries may be checked on any threads, or in separate processes.
RuleOutcome check_rule_entry(const RuleEntry& entry, const RuleSettings& settings);

}  // namespace shardsim::internal
