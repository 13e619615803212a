#include <fmt/ranges.h>

#include "core/base/text.hpp"
#include "sim/judges/proofs/subject.hpp"
#include "sim/report/formats.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

/// A scenario whose one entry has `members`. Single quotes stand for double ones. `calls` is an op with any arguments
/// after it, or a composition of several with " | " between. A step reads and writes x, unless it has an 'in'.
std::string scenario_of_chain(const std::string& calls, const std::string& members, const std::string& inputs = "'x'") {
  const bool is_chain = calls.find(" | ") != std::string::npos;
  std::vector<std::string> steps;
  for (size_t at = 0; at < calls.size();) {
    const std::string step = calls.substr(at, calls.find(" | ", at) - at);
    at += step.size() + 3;
    const std::string op = step.substr(0, step.find(' '));
    std::string rest = step.substr(op.size());
    if (rest.find("'in'") == std::string::npos)
      rest = fmt::format("'args': {{{}}}{}", rest, is_chain ? ", 'in': 'x'" : "");
    if (is_chain && rest.find("'out'") == std::string::npos) rest += ", 'out': 'x'";
    steps.push_back(fmt::format("'op': '{}', {}", op, rest));
  }
  const std::string op =
      fmt::format("'f': {{'in': [{}], 'out': 'x', 'steps': [{{{}}}]}}", inputs, fmt::join(steps, "}, {"));
  return replaced(fmt::format("{{'ops': {{{}}}, 'rules': [{{{}, {}}}]}}", is_chain ? op : "",
                              is_chain ? "'op': 'f'" : steps[0], members),
                  "'", "\"");
}

struct ProofCase {
  std::string call, inputs, rule, outcome;
  std::string rest{};
};

std::string operands_of(const Rule& rule) { return rule.inputs.size() == 2 ? "'x', 'y'" : "'x'"; }

RuleVerdict verdict_of(const ProofCase& one) {
  const std::string members = fmt::format("'inputs': [{}], 'claims': ['{}']{}", one.inputs, one.rule, one.rest);
  return run_text(scenario_of_chain(one.call, members, operands_of(parse_rule(one.rule)))).rules.at(0);
}

const std::string matrix = "['m', 'n']";
const std::string on_2d = ", 'mesh_shapes': [[2, 2], [3, 2]]";
const std::string integers = "{'shape': ['n'], 'dtype': 'int64'}";
const std::string labels = "['n', 'c'], {'shape': ['n'], 'dtype': 'int64', 'range': [0, 'c']}";

}  // namespace

TEST_CASE("True rules are proved, each under its own condition", "[proof]") {
  const std::string heads = "['b', 8, 'l', 'e'], ['b', 2, 's', 'e'], ['b', 2, 's', 'v']";
  for (const ProofCase& one : std::vector<ProofCase>{
           {"mm", "['m', 'k'], ['k', 'n']", "S(1), S(0) -> P(sum)", "always"},
           {"mm", "['m', 'k'], ['j', 'n']", "_S(1, 2), _S(0, 2) -> P(sum)", "always"},
           {"mm", "['m', 'k'], ['k', 'n']", "[S(0), S(1)], [R, S(0)] -> [S(0), P(sum)]", "always", on_2d},
           {"mul", "['n'], ['n']", "[P(sum), R], [R, P(avg)] -> [P(sum), P(avg)]", "always", on_2d},
           {"amax", matrix, "[S(0), S(1)] -> [P(max), P(max)]", "nonempty", on_2d},
           {"mean", matrix, "[S(0), S(0)] -> [P(avg), P(avg)]", "even", on_2d},
           {"add", "['m'], ['k']", "P(sum), P(sum) -> P(sum)", "always"},
           {"add", "['m'], ['k']", "S(0), S(0) -> S(0)", "nonempty"},
           {"prod", matrix, "S(1) -> P(product)", "always"},
           {"relu", matrix, "P(masked) -> P(masked)", "always"},
           {"any", "{'shape': ['n'], 'dtype': 'bool'}", "S(0) -> P(sum)", "always"},
           {"linalg_vector_norm 'ord': 3", matrix, "S(0) -> P(norm, 3)", "always"},
           {"square | sum | sqrt", matrix, "S(0) -> P(norm, 2)", "always"},
           {"abs | amax | sqrt", matrix, "S(0) -> P(max)", "nonempty"},
           {"mul 'in': ['x', 'x'] | sum | sqrt", matrix, "S(0) -> P(norm, 2)", "always"},
           {"ne 'other': 0 | sum | to 'dtype': 'float32'", matrix, "S(0) -> P(sum)", "always"},
           {"mul", "['n'], ['n']", "P(masked), R -> P(masked)", "always"},
           {"log", matrix, "P(min) -> P(min)", "always"},
           {"gt 'other': 0.5", matrix, "P(max) -> P(max)", "always"},
           {"sigmoid | mul 'in': ['x', 'y']", "['n'], ['n']", "R, P(max) -> P(max)", "always"},
           {"mul 'other': 0", matrix, "P(max) -> R", "always"},
           {"add", fmt::format("{0}, {0}", integers), "P(sum), P(sum) -> P(sum)", "always"},
           {"constant_pad_nd 'pad': [0, 1], 'value': '-inf'", matrix, "P(avg) -> P(avg)", "always"},
           {"flatten", matrix, "S(0) -> S(0)", "even"},
           {"flatten", "[4, 'n']", "S(1) -> _S(0, 4)", "always"},
           {"flatten", "[4, 'm', 'n']", "[S(1), S(1)] -> [_S(0, 4), _S(0, 4)]", "even", on_2d},
           {"flatten | sum", matrix, "S(1) -> P(sum)", "always"},
           {"view 'size': [4, -1]", "[24]", "_S(0, 4) -> S(1)", "always"},
           {"reshape 'shape': [12, 4, 3]", "[12, 12]", "S(1) -> S(1)", "nonempty"},
           {"relu | view 'size': [-1, 4, 3]", "['m', 12]", "S(0) -> S(0)", "always"},
           {"expand 'size': [-1, 12]", "['m', 1]", "R -> S(1)", "always"},
           {"squeeze 'dim': 0", matrix, "P(sum) -> P(sum)", "always"},
           {"chunk 'chunks': 2, 'dim': 1", matrix, "S(0) -> S(0), S(0)", "always"},
           {"cross_entropy", labels, "S(0), S(0) -> P(avg)", "even"},
           {"scaled_dot_product_attention 'is_causal': true, 'enable_gqa': true", heads, "R, R, P(sum) -> P(sum)",
            "always"},
           {"scaled_dot_product_attention 'enable_gqa': true", heads, "S(1), S(1), S(1) -> S(1)", "nonempty"}}) {
    INFO(one.call << ": " << one.rule);
    const RuleVerdict verdict = verdict_of(one);
    CHECK(verdict.verdict == one.outcome);
    CHECK(verdict.unproved_because == "");
    CHECK_THAT(verdict.proof, mentions("real numbers, not rounding"));
    CHECK(verdict.trials >= 200);
  }
}

TEST_CASE("The prover alone refuses each trap, and names what stood in the way", "[proof]") {
  for (const ProofCase& one : std::vector<ProofCase>{
           {"sqrt", matrix, "P(max) -> P(max)", "a piece may be outside its domain"},
           {"log | sign", matrix, "P(min) -> P(min)",
            "sign (step 2 of f): in out[i, j] = sign(t1[i, j]), where t1 is P(min), sign may hide a NaN"},
           {"relu", matrix, "P(sum) -> P(sum)", "relu is not linear"},
           {"add 'other': 1e-300", matrix, "P(sum) -> P(sum)", "add is not linear"},
           {"clone", matrix, "P(sum) -> P(masked)", "it comes out P(sum)"},
           {"full_like 'fill_value': -1000 | exp", matrix, "R -> P(sum)", "it comes out R"},
           {"div 'in': ['x', 'y'] | tanh", "['n'], ['n']", "P(masked), R -> P(masked)", "tanh is not linear"},
           {"neg", integers, "P(max) -> P(min)", "may wrap round"},
           {"to 'dtype': 'int64'", matrix, "P(sum) -> P(sum)", "cuts it to integers"},
           {"to 'dtype': 'int32'", integers, "P(max) -> P(max)", "cannot hold every value"},
           {"maximum", "['n'], ['n']", "P(min), P(min) -> P(min)", "their extremes on different ranks"},
           {"squeeze 'dim': 0", "[12, 'n']", "S(0) -> S(0)", "depends on the size of a sharded dimension"},
           {"add", "['m'], ['k']", "S(0), S(0) -> S(0)", "of size 1"},
           {"slice 'end': 1000000000", "['n']", "S(0) -> S(0)", "works out positions in a sharded dimension"},
           {"triu 'diagonal': -100000", matrix, "S(0) -> S(0)", "counts its positions along i from 0"},
           {"amax", matrix, "S(0) -> P(max)", "no max over an empty shard of i"},
           {"argmax", "['n']", "P(max) -> P(max)", "argmax does not commute"},
           {"sort", "['n']", "S(0) -> S(0), S(0)", "needs the whole"},
           {"amax | zeros_like", matrix, "S(0) -> R", "empty shard"},
           {"relu | view 'size': [12, 4]", "[12, 4]", "S(0) -> S(0)", "a rank asks for a shape"},
           {"flatten", matrix, "S(0) -> S(0)", "it comes out S(0) in runs of n"},
           {"embedding", "['v', 'd'], " + integers, "R, P(max) -> P(max)", "may not look up one device's positions"},
           {"cross_entropy", "['n', 'c'], " + integers, "S(0), S(0) -> P(avg)",
            "div is not linear in them together"}}) {
    INFO(one.call << ": " << one.rule);
    const Rule rule = parse_rule(one.rule);
    const std::string text = scenario_of_chain(one.call, fmt::format("'inputs': [{}]", one.inputs), operands_of(rule));
    proof::Prover prover(rules::subject_of(read_scenario(Node::parse(text, "test.json"), "test").rules[0].problem));
    CHECK(prover.prove(rule) != Condition::Always);
    CHECK_THAT(prover.hindrance(rule, Condition::Always).text, mentions(one.outcome));
  }
}

TEST_CASE("Two reshapes agree on a rank's sizes only where they shard the same ones", "[proof]") {
  const auto verdict_with = [](const std::string& second) {
    return verdict_of({"flatten | flatten 'in': 'y', 'out': 'y' | dot 'in': ['x', 'y']", matrix + ", " + second,
                       "[S(0), S(1)], [S(0), S(1)] -> [P(sum), P(sum)]", "", on_2d});
  };
  CHECK(verdict_with("['n', 'm']").verdict == "invalid");
  CHECK(verdict_with(matrix).proof != "");
}

TEST_CASE("A proof is a few lines, in every report", "[proof]") {
  const Report report{
      "sim",
      0,
      {run_text(scenario_of_chain(
          "mean", "'inputs': [['n']], 'expect': {'S(0) -> P(avg)': 'even', 'P(max) -> R': 'invalid'}"))}};
  CHECK(
      report.scenarios[0].rules[0].proof ==
      "self is S(0). What no line names is R.\n"
      "t1 = sum over i of self[i] is P(sum): each i is on one rank.\n"
      "t2 = the count of i in self[i] is R divided by the number of ranks: even shards of i have equal counts.\n"
      "out = t1 / t2 is P(avg): div is linear, and the number of ranks comes out as a factor.\n"
      "This covers all sizes and rank counts that give even shards, and all finite values that give one device no NaN "
      "or pole: real numbers, not rounding.");
  CHECK_THAT(json_report(report),
             mentions(R"("proved": true)") && mentions(R"("proved": false)") && !mentions("unproved_because"));
  CHECK_THAT(text_report(report, {}), mentions("trials, 1 proved)") && !mentions("each i is on one rank"));
  CHECK_THAT(text_report(report, {.shows_proofs = true}), mentions("each i is on one rank"));
}

TEST_CASE("A rule that holds at the listed rank counts alone is only tested, and says where it breaks", "[proof]") {
  const RuleVerdict verdict = verdict_of({"view 'size': [12, 2]", "[24]", "S(0) -> S(0)", ""});
  CHECK(verdict.verdict == "always");
  CHECK(verdict.proof == "");
  CHECK_THAT(verdict.unproved_because, mentions("proved only for nonempty shards") && mentions("it breaks on 5 ranks"));
}

TEST_CASE("The search goes where the proof stopped, and finds what the trials alone miss", "[proof]") {
  const auto check_found = [](const std::string& text, const std::string& rule) {
    const RuleEntry entry = read_scenario(Node::parse(text, "test.json"), "test").rules[0];
    const rules::Validator validator(entry.problem);
    CHECK(validator.decide(std::array{parse_rule(rule)}, 0, false, validator.coverage().steered)[0].verdict() ==
          Verdict::Always);
    const RuleOutcome outcome = RuleCheck(entry).run({});
    CHECK(outcome.verdicts[0].verdict != "always");
    CHECK(outcome.verdicts[0].counterexample.has_value());
  };
  // The square shows only in values past a billion.
  check_found(R"json({"ops": {"f": {"in": "x", "out": "y", "steps": [
      {"op": "mul", "in": "x", "out": "a", "args": {"other": 1e-4}}, {"op": "mul", "in": "a", "out": "a", "args": {"other": 1e-4}},
      {"op": "mul", "in": "a", "out": "a", "args": {"other": 1e-4}}, {"op": "addcmul", "in": ["x", "a", "a"], "out": "y"}]}},
      "rules": [{"op": "f", "inputs": [["n"]], "claims": ["P(sum) -> P(sum)"]}]})json",
              "P(sum) -> P(sum)");
  // It doubles x at a length of 37, and keeps it at any other.
  check_found(R"json({"ops": {"f": {"in": "x", "out": "y", "steps": [
      {"op": "ones_like", "in": "x", "out": "c"}, {"op": "sum", "in": "c", "out": "c"},
      {"op": "mul", "in": "c", "out": "c", "args": {"other": 0.25}},
      {"op": "sub", "in": "c", "out": "c", "args": {"other": 9.25}}, {"op": "mul", "in": ["c", "c"], "out": "c"},
      {"op": "mul", "in": "c", "out": "c", "args": {"other": -1e5}},
      {"op": "pow", "in": "c", "out": "c", "args": {"self": 2.0}}, {"op": "addcmul", "in": ["x", "x", "c"], "out": "y"}]}},
      "rules": [{"op": "f", "inputs": [["n"]], "claims": ["S(0) -> S(0)"]}]})json",
              "S(0) -> S(0)");
}

TEST_CASE("A claim that is only tested fails where proofs are required", "[proof]") {
  const std::string claims = "'inputs': [" + integers + "], 'claims': ['S(0) -> S(0)', 'P(max) -> P(min)']";
  CHECK(run_text(scenario_of_chain("neg", claims)).passed());
  const ScenarioResult result = run_text(scenario_of_chain("neg", claims), {.require_proof = true});
  REQUIRE(result.failures.size() == 1);
  CHECK_THAT(first_failure(result), mentions("weak_check at P(max) -> P(min)") && mentions("may wrap round"));
  CHECK(run_text(scenario_of_chain("mean", "'inputs': [['n']], 'claims': ['S(0) -> P(avg)'], 'assume': 'even'"),
                 {.require_proof = true})
            .passed());
}

TEST_CASE("A proved rule with a counterexample is an internal error", "[proof]") {
  const std::string text = scenario_of_chain("relu", "'inputs': [['n']], 'claims': ['P(sum) -> P(sum)']");
  RuleEntry entry = read_scenario(Node::parse(text, "test.json"), "test").rules[0];
  auto planted = std::make_shared<Op>(*entry.problem.op);
  planted->formula = builtin("neg").formula;
  entry.problem.op = planted;
  CHECK_THROWS_AS(RuleCheck(entry).run({}), InternalError);
  CHECK_THROWS_WITH(RuleCheck(entry).run({}),
                    mentions("is proved, and yet has a counterexample") && mentions("neg is linear"));
}

TEST_CASE("The rounding of a long sum of like terms refutes nothing", "[proof]") {
  const std::string text =
      scenario_of_chain("full_like 'fill_value': 0.1 | sum 'dim': 0",
                        "'inputs': [[16000, 2]], 'world_sizes': [2], 'claims': ['S(0) -> P(sum)']");
  CHECK(run_text(text).passed());
}

TEST_CASE("Pieces that are moved to an edge still add up to the whole", "[proof]") {
  const std::string text = R"json({"ops": {"f": {"in": "x", "out": "y", "steps": [
      {"op": "log", "in": "x", "out": "a"}, {"op": "softplus", "in": "a", "out": "a", "args": {"beta": "-inf", "threshold": 0}},
      {"op": "clone", "in": "x", "out": "y"}]}},
      "rules": [{"op": "f", "inputs": [{"shape": [], "range": [0, 2]}], "claims": ["P(sum) -> P(sum)"]}]})json";
  for (uint64_t seed = 0; seed < 100; ++seed) CHECK(run_text(text, {.seed = seed}).passed());
}

}  // namespace shardsim::internal
