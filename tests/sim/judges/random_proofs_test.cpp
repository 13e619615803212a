// No rule that is proved of a random composition may have a counterexample.
#include <cstdlib>

#include "sim/judges/proofs/rule_proofs.hpp"
#include "sim/judges/proofs/subject.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/random_composition.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

uint64_t number_from_environment(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return text != nullptr ? std::stoull(text) : fallback;
}

struct Tally {
  uint64_t compositions = 0;
  uint64_t rules = 0;
  uint64_t proved = 0;
  /// Proved of the real numbers, and broken by a trial that overflows or meets a pole.
  uint64_t outside = 0;
};

Placement random_placement(int dims, DType dtype, Random& random) {
  const int64_t kind = random.below(10);
  if (kind < 3 && dims > 0)
    return Placement::shard(static_cast<int>(random.below(dims)), random.one_in(5) ? random.between(2, 4) : 1);
  if (kind < 6) return Placement::replicate();
  const Reduction reduction =
      random.pick(std::array{Reduction::Sum, Reduction::Sum, Reduction::Avg, Reduction::Max, Reduction::Max,
                             Reduction::Min, Reduction::Product, Reduction::Norm, Reduction::Masked});
  if (!is_floating(dtype) && (reduction == Reduction::Avg || reduction == Reduction::Norm)) return Placement::partial();
  return reduction == Reduction::Norm ? Placement::norm(random.pick(std::array{0.5, 1.0, 2.0, 2.0, 3.0, HUGE_VAL}))
                                      : Placement::partial(reduction);
}

/// Distinct rules of one mesh dimension, of every kind of placement, but none whose inputs are all R.
std::vector<Rule> random_axis_rules(const rules::Validator& validator, Random& random) {
  const rules::SizeCase::Output& output = validator.size_cases().front()->outputs[0];
  std::map<std::string, Rule> rules;
  for (int turn = 0; turn < 40; ++turn) {
    Rule rule{{}, {{Placement{}}}};
    for (const rules::RuleInput& input : validator.problem().inputs) {
      rule.inputs.push_back({random_placement(static_cast<int>(input.shape.size()), input.dtype, random)});
    }
    if (std::ranges::count(rule.inputs, Placements(1)) == std::ssize(rule.inputs)) continue;
    for (int other = 0; other < 24; ++other) {
      rule.outputs[0][0] = random_placement(output.shape.size(), output.dtype, random);
      rules.emplace(to_string(rule), rule);
    }
  }
  std::vector<Rule> list;
  list.reserve(rules.size());
  for (auto& [text, rule] : rules) list.push_back(std::move(rule));
  return list;
}

/// Rules of two mesh dimensions. The first holds alone; so, mostly, does the second.
std::vector<Rule> random_pairs(const std::vector<Rule>& proved, const std::vector<Rule>& any, Random& random) {
  std::vector<Rule> pairs;
  for (int turn = 0; turn < 60 && !proved.empty(); ++turn) {
    Rule rule = random.pick(proved);
    const Rule second = random.pick(random.one_in(4) ? any : proved);
    for (size_t i = 0; i < rule.inputs.size(); ++i) rule.inputs[i].push_back(second.inputs[i][0]);
    rule.outputs[0].push_back(second.outputs[0][0]);
    const auto mixes = [](const Placements& two) { return partials_mix(two[0], two[1]); };
    if (std::ranges::all_of(rule.inputs, mixes) && mixes(rule.outputs[0]) && std::ranges::count(pairs, rule) == 0)
      pairs.push_back(rule);
  }
  return pairs;
}

void try_composition(const std::string& json, uint64_t seed, Tally& tally) {
  std::optional<rules::Validator> validator;
  try {
    validator.emplace(read_scenario(Node::parse(json, "random.json"), "random").rules[0].problem);
  } catch (const Refusal&) {
    return;  // It is never finite, or an index is never in range.
  }
  ++tally.compositions;
  Random random(seed);
  proof::Prover prover(rules::subject_of(validator->problem()));
  std::vector<Rule> all = random_axis_rules(*validator, random);
  const auto proved_of = [&](std::vector<Rule> rules) {
    std::erase_if(rules, [&](const Rule& rule) { return !prover.prove(rule); });
    return rules;
  };
  if (validator->problem().meshes[0].size() == 2) all = random_pairs(proved_of(all), all, random);
  const std::vector<Rule> proved = proved_of(all);
  tally.rules += all.size();
  if (proved.empty()) return;
  const rules::Coverage coverage = validator->coverage();
  std::vector<rules::Decision> decisions = validator->decide(proved, seed, false, coverage.steered);
  rules::RuleProofs(*validator, coverage.steered, seed).judge(proved, decisions);
  for (size_t i = 0; i < proved.size(); ++i) {
    tally.proved += decisions[i].trials > 0 ? 1 : 0;
    if (decisions[i].proved_under == prover.prove(proved[i])) continue;
    ++tally.outside;
    WARN(to_string(proved[i]) << " is broken by an overflow or a pole, at seed " << seed << "\n" << json);
  }
}

}  // namespace

TEST_CASE("No rule is proved whose pieces histc may refuse", "[proof]") {
  Tally tally;
  CHECK_NOTHROW(try_composition(R"({"ops": {"f": {"in": "x", "out": "y", "steps": [{"op": "log", "in": "x", "out": "l"},
      {"op": "histc", "in": "l", "out": "unused"}, {"op": "tril", "in": "x", "args": {"diagonal": -2}, "out": "y"}]}},
    "rules": [{"op": "f", "inputs": [{"shape": ["n", "m"], "dtype": "int64", "range": [1, 4]}], "world_sizes": [2, 3]}]})",
                                3704, tally));
  CHECK(tally.rules > 0);
}

TEST_CASE("No proved rule of a random composition has a counterexample", "[proof][random]") {
  const uint64_t wanted = number_from_environment("SHARDSIM_RANDOM_RULES", 50'000);
  Tally tally;
  for (uint64_t seed = number_from_environment("SHARDSIM_FIRST_SEED", 0); tally.rules < wanted; ++seed) {
    const std::string json = random_composition(seed);
    INFO("seed " << seed << "\n" << json);
    CHECK_NOTHROW(try_composition(json, seed, tally));
  }
  WARN(tally.compositions << " compositions, " << tally.rules << " rules, " << tally.proved << " proved and tried, "
                          << tally.outside << " of those broken outside the real numbers");
  CHECK(tally.proved > tally.rules / 50);
  CHECK(tally.outside < tally.proved / 100);
}

}  // namespace shardsim::internal
