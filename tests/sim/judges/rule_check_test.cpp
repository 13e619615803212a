#include "sim/judges/rules/rule_check.hpp"

#include <algorithm>

#include "sim/input/default_entry.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/rule_entry.hpp"
#include "sim/input/user_ops.hpp"
#include "sim/judges/rules/validator.hpp"
#include "sim/report/formats.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

using Words = std::vector<std::string>;

/// Single quotes stand for double ones.
Node parse(std::string text) {
  std::ranges::replace(text, '\'', '"');
  return Node::parse(std::move(text), "rules.json");
}

const Registry& registry() {
  static const Registry ops = read_ops(parse(R"({'ops': {
    'late_clamp': {'in': 'x', 'out': 'y', 'steps': [
      {'op': 'mul', 'in': 'x', 'out': 'y', 'args': {'other': 0.001}},
      {'op': 'clamp', 'in': 'y', 'out': 'y', 'args': {'max': 5000.0}}]},
    'cancelling': {'in': ['x', 'w'], 'out': 'y', 'steps': [
      {'op': 'exp', 'in': 'w', 'out': 'e'}, {'op': 'add', 'in': ['x', 'e'], 'out': 'y'},
      {'op': 'sub', 'in': ['y', 'e'], 'out': 'y'}]},
    'halved': {'in': 'x', 'out': 'y', 'steps': [
      {'op': 'div', 'in': 'x', 'out': 'y', 'args': {'other': 3.0}},
      {'op': 'to', 'in': 'y', 'out': 'y', 'args': {'dtype': 'bfloat16'}}]}}})"));
  return ops;
}

/// `members` is an entry without its braces.
RuleOutcome check(const std::string& members, const RuleSettings& settings = {}) {
  return RuleCheck(read_rule_entry(parse("{" + members + "}"), registry())).run(settings);
}

Words messages_of(const RuleOutcome& outcome) {
  Words messages;
  for (const Failure& failure : outcome.failures) messages.push_back(failure.message);
  return messages;
}

TEST_CASE("rules get their exact verdicts, whatever the seed") {
  struct Case {
    std::string op, inputs, rest, rule, verdict;
  };
  const std::string labels = "['n', 'c'], {'shape': ['n'], 'dtype': 'int64', 'range': [0, 'c']}";
  const std::string integers = "{'shape': ['n'], 'dtype': 'int64'}";
  const std::string square = "'mesh_shapes': [[2, 2]]";
  const std::vector<Case> cases{
      {"mean", "['m', 'n']", "", "S(0) -> P(avg)", "even"},
      {"amax", "['n']", "", "S(0) -> P(max)", "nonempty"},
      {"argmax", "['n']", "", "S(0) -> P(max)", "invalid"},
      {"prod", "['m', 'n']", "", "S(-1) -> P(product)", "always"},
      {"exp", "['n']", "", "P(sum) -> P(product)", "always"},
      {"relu", "['n']", "", "P(product) -> P(product)", "invalid"},
      {"relu", "['n']", "", "P(masked) -> P(masked)", "always"},
      {"linalg_vector_norm", "['n']", "'args': {'ord': 3}", "S(0) -> P(norm, 3)", "always"},
      {"linalg_vector_norm", "['n']", "", "P(norm, 2) -> P(norm, 2)", "always"},
      {"linalg_vector_norm", "['n']", "", "P(norm, 3) -> P(norm, 3)", "invalid"},
      {"any", "{'shape': ['n'], 'dtype': 'bool'}", "", "S(0) -> P(max)", "always"},
      {"all", "{'shape': [24, 24], 'dtype': 'bool'}", "", "S(0) -> R", "invalid"},
      {"softplus", "['m', 'n']", "'args': {'threshold': 2.0}", "P(max) -> P(max)", "invalid"},
      {"sqrt", "['n']", "", "P(min) -> P(min)", "always"},
      {"sqrt", "['n']", "", "P(max) -> P(max)", "invalid"},
      {"add", "['n']", "'args': {'other': 1e-6}", "P(sum) -> P(sum)", "invalid"},
      {"add", integers, "'args': {'other': 1e-6}", "P(sum) -> P(sum)", "invalid"},
      {"div", integers, "'args': {'other': 3}", "P(sum) -> P(sum)", "always"},
      {"mul", "['n']", "'args': {'other': 1e-30}", "R -> P(sum)", "invalid"},
      {"eq", "['n']", "'args': {'other': 123.456}", "P(sum) -> R", "invalid"},
      {"late_clamp", "['n']", "", "P(sum) -> P(sum)", "invalid"},
      {"cancelling", "['n'], ['n']", "", "P(sum), R -> P(sum)", "always"},
      {"halved", "['n']", "", "P(sum) -> P(sum)", "always"},
      {"squeeze", "['m', 3, 1]", "", "S(0) -> S(0)", "invalid"},
      {"slice", "['n']", "'args': {'end': 100}", "S(0) -> S(0)", "invalid"},
      {"topk", "['m', 'n']", "'args': {'k': 50}", "S(0) -> S(0), S(0)", "always"},
      {"view", "['m', 'n']", "'args': {'size': [35, 2]}", "P(sum) -> P(sum)", "always"},
      {"expand", "['m', 1]", "'args': {'size': [-1, 7]}", "R -> S(1)", "always"},
      {"flatten", "[2, 'n']", "", "S(1) -> _S(0, 2)", "always"},
      {"mean", "['n']", "", "_S(0, 5) -> P(avg)", "even"},
      {"mean", "[5]", "'world_sizes': [2]", "S(0) -> P(avg)", "invalid"},
      {"nll_loss", labels, "", "S(0), S(0) -> P(avg)", "even"},
      {"nll_loss", labels, "'args': {'ignore_index': 20}", "S(0), S(0) -> P(avg)", "invalid"},
      {"mm", "['m', 'k'], ['k', 'n']", square, "[S(0), S(1)], [R, S(0)] -> [S(0), P(sum)]", "always"},
      {"mm", "['m', 'k'], ['k', 'n']", square, "[S(1), S(1)], [_S(0, 2), S(0)] -> [P(sum), P(sum)]", "invalid"},
      {"neg", "['n']", square, "[P(sum), P(avg)] -> [P(avg), P(sum)]", "always"},
      {"neg", "['n']", square, "[P(sum), R] -> [R, P(sum)]", "invalid"}};
  const uint64_t seed = GENERATE(0, 1, 2);
  for (const Case& one : cases) {
    CAPTURE(one.op, one.rule, seed);
    const RuleOutcome outcome = check(fmt::format("'op': '{}', 'inputs': [{}], 'expect': {{'{}': '{}'}}, {}", one.op,
                                                  one.inputs, one.rule, one.verdict, one.rest),
                                      {seed});
    CHECK(messages_of(outcome) == Words{});
    CHECK((one.verdict == "invalid" || outcome.verdicts.at(0).trials >= rules::trials_to_hold));
  }
}

TEST_CASE("a refuted claim has a minimal counterexample") {
  const RuleOutcome outcome =
      check("'op': 'mean', 'inputs': [['n']], 'world_sizes': [4], 'claims': 'Shard(0) -> Partial(avg)'");
  REQUIRE(outcome.failures.size() == 1);
  const Failure& failure = outcome.failures[0];
  CHECK(name_of(failure.kind) == "invalid_rule");
  CHECK(failure.at == "S(0) -> P(avg)");
  CHECK_THAT(failure.message, mentions("mean: S(0) -> P(avg)  holds only on even shards\n2 ranks, input ["));
  CHECK_THAT(failure.message, mentions("; one device gives 0.333"));

  const Node scenario = parse(counterexample_text(outcome.verdicts[0]));
  CHECK(scenario.at("mesh").dump() == R"({"shape": [2]})");
  std::vector<double> data;
  for (const Node& item : scenario.at("tensors").at("x").at("data").items()) data.push_back(item.as_scalar().real());
  std::ranges::sort(data);
  CHECK(data == std::vector<double>{0, 0, 1});
  CHECK(scenario.at("steps").items()[0].at("rule").as_string() == failure.at);
}

TEST_CASE("a counterexample carries its pieces and the user's ops") {
  const std::string entry = "'op': 'late_clamp', 'inputs': [['n']], 'expect': {'P(sum) -> P(sum)': 'invalid'}";
  CHECK_FALSE(check(entry).verdicts[0].counterexample);
  const Node scenario = parse(counterexample_text(check(entry, {.all_counterexamples = true}).verdicts[0]));
  CHECK(scenario.at("tensors").at("x").at("shards").items().size() == 2);
  CHECK(read_ops(scenario).get("late_clamp")->composition != nullptr);
}

TEST_CASE("assumptions, expectations and completeness are enforced") {
  const auto failures = [](const std::string& members) {
    Words found;
    for (const Failure& failure : check(members).failures)
      found.push_back(std::string(name_of(failure.kind)) + " " + failure.at);
    return found;
  };
  const std::string mean = "'op': 'mean', 'inputs': [['n']], 'claims': ['S(0) -> P(avg)'], ";
  CHECK(failures(mean + "'assume': 'even'").empty());
  CHECK(failures(mean + "'assume': 'nonempty'") == Words{"invalid_rule S(0) -> P(avg)"});
  CHECK(failures("'op': 'mean', 'inputs': [[5]], 'claims': ['S(0) -> R'], 'assume': 'even'").size() == 1);
  const std::string neg = "'op': 'neg', 'inputs': [['n']], 'claims': ['S(-1) -> S(0)'], ";
  CHECK(failures(neg + "'expect': {'R -> R': 'even'}") == Words{"expectation R -> R"});
  CHECK(failures(neg + "'complete': true") == Words{"missing_rule P(sum) -> P(sum)"});
  CHECK(failures(neg + "'complete': ['max', 'min']") ==
        Words{"missing_rule P(max) -> P(min)", "missing_rule P(min) -> P(max)"});
}

TEST_CASE("discovery lists what holds, and no rule affects another") {
  const std::string amax = "'op': 'amax', 'inputs': [['n']]";
  Words found;
  for (const RuleVerdict& verdict : check(amax).verdicts) {
    found.push_back(verdict.rule + " " + verdict.verdict);
    CHECK(check(amax + ", 'claims': '" + verdict.rule + "'").verdicts[0].trials == verdict.trials);
  }
  CHECK(found == Words{"R -> R always", "R -> P(avg) always", "R -> P(max) always", "R -> P(min) always",
                       "S(0) -> P(max) nonempty", "P(max) -> P(max) always"});
}

TEST_CASE("special values are reported and leave verdicts alone") {
  const RuleOutcome floats = check(
      "'op': 'mul', 'inputs': [['n'], ['n']], 'claims': ['P(sum), R -> P(sum)', 'S(0), S(0) -> S(0)'], "
      "'special_values': true");
  CHECK(floats.failures.empty());
  CHECK(floats.verdicts[0].broken_by == Words{"inf"});
  CHECK(floats.verdicts[1].broken_by.empty());
  const RuleOutcome integers =
      check("'op': 'neg', 'inputs': {'shape': 'n', 'dtype': 'int64'}, 'claims': 'P(min) -> P(max)'",
            {.special_values = true});
  CHECK(integers.verdicts[0].broken_by == Words{"extreme integers"});
}

TEST_CASE("a bad entry is an input error at its place") {
  const std::string neg = "'op': 'neg', 'inputs': [['n']], ";
  const std::vector<std::pair<std::string, std::string>> cases{
      {neg + "'claim': []", "did you mean \"claims\""},
      {neg + "'claims': []", "claims: expected at least one"},
      {neg + "'expect': {}", "nothing to check"},
      {neg + "'expect': {'R -> R': 'allways'}", "did you mean \"always\""},
      {neg + "'assume': 'even'", "assume: "},
      {neg + "'claims': ['R, R -> R']", "claims[0]: neg has 1 inputs"},
      {neg + "'claims': ['R -> R, R']", "neg has 1 outputs"},
      {neg + "'claims': ['R -> S(1)']", "output 0 of neg has 1 dimensions"},
      {neg + "'claims': ['[R, R] -> [R, R]']", "mesh_shapes"},
      {neg + "'world_sizes': [0]", "world_sizes[0]: "},
      {neg + "'mesh_shapes': [[2], [2, 2]]", "same number of dimensions"},
      {"'op': 'neg', 'inputs': [[100000, 100000]]", "past the limit"},
      {"'op': 'neg', 'inputs': [['2*n']]", "inputs[0][0]: "},
      {"'op': 'neg', 'inputs': [{'shape': ['n'], 'range': [0, 'm']}]", "range[1]: unknown size"},
      {"'op': 'mm', 'inputs': [[2, 3], [4, 5]]", "mm runs at no size"},
      {"'op': 'var', 'inputs': [[1]]", "never finite"},
      {"'op': 'mm', 'inputs': [['m', 'k'], ['k', 'n']], 'mesh_shapes': [[2, 2, 2]]", "more rules to try"}};
  for (const auto& bad : cases) CHECK_THROWS_WITH(check(bad.first), mentions(bad.second));
}

TEST_CASE("a kernel that needs data is given no abstract tensor") {
  auto op = std::make_shared<Op>(Op{.name = "callback"});
  op->forward = [](Operands inputs, const Args&) {
    if (inputs[0].is_abstract() || inputs[0].batch() != 1) throw std::logic_error("not a plain tensor");
    return builtin("neg").forward(inputs, {});
  };
  rules::RuleProblem problem{.op = op, .accepts_abstract = false};
  problem.inputs.push_back({{problem.named("n")}});
  const rules::Validator validator(problem);
  const std::vector<Rule> claims{parse_rule("P(max) -> P(min)"), parse_rule("P(max) -> P(max)")};
  const std::vector<rules::Decision> decisions = validator.decide(claims, 0);
  CHECK(decisions[0].verdict() == Verdict::Always);
  CHECK(decisions[1].verdict() == Verdict::Invalid);
}

TEST_CASE("every op has a default entry") {
  for (const std::string& name : registry().names()) {
    CAPTURE(name);
    CHECK_NOTHROW(RuleCheck(read_rule_entry(Node::object(default_entry(registry(), name)), registry())));
  }
  CHECK(Node::object(default_entry(registry(), "aten.add.Tensor", {.args = {"other=-inf"}})).dump() ==
        R"({"op": "add", "inputs": [["m", "n"]], "args": {"other": "-inf"}})");
  CHECK(Node::object(default_entry(registry(), "topk", {.inputs = {"b,4"}, .args = {"k=3", "largest=False"}})).dump() ==
        R"({"op": "topk", "inputs": [["b", 4]], "args": {"k": 3, "largest": false}})");
}

}  // namespace
}  // namespace shardsim::internal
