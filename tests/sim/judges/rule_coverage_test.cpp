#include <fmt/ranges.h>

#include <regex>

#include "sim/input/rule_entry.hpp"
#include "sim/input/user_ops.hpp"
#include "sim/judges/rules/partial_pieces.hpp"
#include "sim/judges/rules/rule_check.hpp"
#include "sim/report/formats.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

/// An op of x (and w) that gives y, and the verdicts that its rules must get.
struct ComposedCase {
  std::string name;
  std::string inputs;
  /// Such as "a = mul(x; 'other': 2) y = relu(a)". Single quotes stand for double ones.
  std::string body;
  std::string expect;
};

RuleOutcome check_composed(const ComposedCase& one, const RuleSettings& settings = {}) {
  const std::regex step(R"((\w+) = (\w+)\((\w+)(?:, (\w+))?(?:, (\w+))?(?:; ([^)]*))?\))");
  std::vector<std::string> steps;
  for (auto match = std::sregex_iterator(one.body.begin(), one.body.end(), step); match != std::sregex_iterator();
       ++match) {
    std::string operands = "'" + match->str(3) + "'";
    for (const int group : {4, 5}) operands += match->length(group) > 0 ? ", '" + match->str(group) + "'" : "";
    steps.push_back(fmt::format("{{'op': '{}', 'in': [{}], 'out': '{}', 'args': {{{}}}}}", match->str(2), operands,
                                match->str(1), match->str(6)));
  }
  REQUIRE(std::ssize(steps) == std::ranges::count(one.body, '='));
  std::string text = fmt::format(
      "{{'ops': {{'f': {{'in': {}, 'out': 'y', 'steps': [{}]}}}}, 'entry': {{'op': 'f', 'inputs': [{}], 'expect': "
      "{{{}}}}}}}",
      std::regex_search(one.body, std::regex(R"(\bw\b)")) ? "['x', 'w']" : "'x'", fmt::join(steps, ", "), one.inputs,
      one.expect);
  std::ranges::replace(text, '\'', '"');
  const Node file = Node::parse(text, "rules.json");
  return RuleCheck(read_rule_entry(file.at("entry"), read_ops(file))).run(settings);
}

/// The failures and the warnings, one after another.
std::string findings_of(const RuleOutcome& outcome) {
  std::string all;
  for (const Failure& failure : outcome.failures) all += failure.message + "\n";
  for (const Warning& warning : outcome.warnings) all += warning.message + "\n";
  return all;
}

void require_verdicts_alone(const std::vector<ComposedCase>& cases) {
  const uint64_t seed = GENERATE(0, 1);
  for (const ComposedCase& one : cases) {
    CAPTURE(one.name, seed);
    CHECK(findings_of(check_composed(one, {seed})) == "");
  }
}

constexpr const char* free_vector = "['n']";
constexpr const char* free_matrix = "['m', 'n']";
constexpr const char* two_vectors = "['n'], ['n']";
constexpr const char* is_not_linear = "'P(sum) -> P(sum)': 'invalid', 'S(0) -> S(0)': 'always'";
constexpr const char* keeps_rows = "'S(0) -> S(0)': 'always'";
constexpr const char* keeps_only_rows = "'S(0) -> S(0)': 'always', 'S(1) -> S(1)': 'invalid'";
constexpr const char* narrow_window =
    "a = mul(x; 'other': 1e-5) a = sub(a; 'other': 0.731) a = abs(a) m = lt(a; 'other': 1e-11) ";

TEST_CASE("thresholds, windows and roundings are found behind scales and shifts") {
  const std::string window = narrow_window;
  require_verdicts_alone({
      {"clamp", free_vector,
       "a = mul(x; 'other': 1e-7) a = div(a; 'other': 777.0) y = clamp(a; 'min': -41.5, 'max': 41.5)", is_not_linear},
      {"between two comparisons", free_vector,
       "a = mul(x; 'other': 0.0137) a = add(a; 'other': -91.7) g = gt(a; 'other': 3.0001) l = lt(a; 'other': 3.0002) "
       "m = logical_and(g, l) y = masked_fill(x, m; 'value': 0)",
       is_not_linear},
      {"only a piece in the window", free_vector, window + "y = masked_fill(x, m; 'value': 1e12)",
       "'P(max) -> P(max)': 'invalid'"},
      {"only one rank in the window", free_vector, window + "m = any(m) y = masked_fill(x, m; 'value': 0)",
       "'S(0) -> S(0)': 'invalid'"},
      {"a window on each input", two_vectors,
       window + "b = mul(w; 'other': 11.3) b = add(b; 'other': 5000.7) b = abs(b) k = lt(b; 'other': 1e-6) "
                "m = logical_and(m, k) y = masked_fill(x, m; 'value': 0)",
       "'P(sum), R -> P(sum)': 'invalid'"},
      {"a smooth bump", free_vector,
       "a = mul(x; 'other': 3.7) a = sub(a; 'other': 1234.5) a = square(a) a = mul(a; 'other': -1e8) a = exp(a) "
       "y = add(x, a)",
       is_not_linear},
      {"the bottom of a dip", free_vector,
       "a = mul(x; 'other': 0.01) a = gelu(a) m = lt(a; 'other': -0.16997) y = masked_fill(x, m; 'value': 0)",
       is_not_linear},
      {"a far curve", free_vector, "a = mul(x; 'other': 1e-12) a = mul(a; 'other': 1e-12) y = tanh(a)", is_not_linear},
      {"fine fixed point", free_vector, "a = mul(x; 'other': 1073741824) a = mul(a; 'other': 1073741824) y = round(a)",
       is_not_linear},
      {"coarse integers", free_vector,
       "a = mul(x; 'other': 1e-9) a = mul(a; 'other': 1e-9) y = to(a; 'dtype': 'int64')", is_not_linear},
      {"one integer", "{'shape': ['n'], 'dtype': 'int64'}",
       "a = mul(x; 'other': 3) a = add(a; 'other': 17) m = eq(a; 'other': 30000020) y = masked_fill(x, m; 'value': 0)",
       is_not_linear},
      {"after a reduction", free_matrix,
       "s = linalg_vector_norm(x; 'dim': [1], 'keepdim': true) s = mul(s; 'other': 1e-6) s = mul(s; 'other': 1e-6) "
       "s = clamp(s; 'min': 1.0) y = div(x, s)",
       keeps_only_rows},
      {"only on uneven shards", free_vector,
       "a = mul(x; 'other': 1e-9) a = sub(a; 'other': 5.5) a = relu(a) y = mean(a)", "'S(0) -> P(avg)': 'even'"},
      {"a step just above its threshold", free_vector, "y = threshold(x; 'threshold': 0.5, 'value': 0.5001)",
       "'P(max) -> P(max)': 'invalid'"},
  });
}

TEST_CASE("sizes grow until counts, positions and cuts are passed") {
  const std::string labels = "['n', 'c'], {'shape': ['n'], 'dtype': 'int64', 'range': [0, 'c']}";
  require_verdicts_alone({
      {"capacity", "{'shape': ['e', 't'], 'dtype': 'bool'}",
       "c = cumsum(x; 'dim': 1) c = mul(c; 'other': 0.01) k = le(c; 'other': 1.5) y = logical_and(x, k)",
       keeps_only_rows},
      {"an exact count", "{'shape': ['n'], 'dtype': 'bool'}",
       "c = sum(x) c = mul(c; 'other': 3) m = eq(c; 'other': 333) y = logical_and(x, m)", "'S(0) -> S(0)': 'invalid'"},
      {"a late maximum", free_matrix,
       "i = argmax(x; 'dim': 1, 'keepdim': true) i = mul(i; 'other': 0.01) m = gt(i; 'other': 1.5) "
       "y = masked_fill(x, m; 'value': 0)",
       is_not_linear},
      {"two long sizes", free_matrix,
       "o = ones_like(x) o = mul(o; 'other': 0.1) r = cumsum(o; 'dim': 0) c = cumsum(o; 'dim': 1) "
       "r = gt(r; 'other': 1.95) c = gt(c; 'other': 1.85) m = logical_and(r, c) y = masked_fill(x, m; 'value': 0)",
       "'S(0) -> S(0)': 'invalid', 'S(1) -> S(1)': 'invalid'"},
      {"a cut after a stride", free_vector, "a = slice(x; 'step': 50) a = slice(a; 'end': 40) y = sum(a)",
       "'P(sum) -> P(sum)': 'always', 'S(0) -> P(sum)': 'invalid'"},
      {"a repeated name", "['b', 'n', 'n']", "y = tril(x; 'diagonal': 30)", keeps_only_rows},
      {"a long cut", free_vector, "y = slice(x; 'end': 270000)", "'S(0) -> S(0)': 'invalid'"},
      {"a late label", labels, "y = nll_loss(x, w; 'ignore_index': 3000)", "'S(0), S(0) -> P(avg)': 'invalid'"},
  });
}

TEST_CASE("labels include ignore_index unless a range leaves it out") {
  const auto labels = [](const std::string& range) {
    return "['n', 5], {'shape': ['n'], 'dtype': 'int64'" + range + "}";
  };
  const std::string mean = "'S(0), S(0) -> P(avg)': ";
  require_verdicts_alone({
      {"no range", labels(""), "y = nll_loss(x, w)", mean + "'invalid'"},
      {"another label", labels(""), "y = nll_loss(x, w; 'ignore_index': 255)", mean + "'invalid'"},
      {"a range", labels(", 'range': [0, 5]"), "y = nll_loss(x, w; 'ignore_index': 255)", mean + "'even'"},
      {"a sum", labels(""), "y = nll_loss(x, w; 'reduction': 'sum')", "'S(0), S(0) -> P(sum)': 'always'"},
  });
}

TEST_CASE("the infinities of arguments and masks are compared, and those of poles and overflows are not") {
  const std::string linear = "'P(sum), R -> P(sum)': 'always', 'P(avg), R -> P(avg)': 'always'";
  const std::string cube = "['b', 'q', 'k']";
  require_verdicts_alone({
      {"a filled triangle", cube, "m = full_like(x; 'fill_value': '-inf') m = triu(m; 'diagonal': 1) y = add(x, m)",
       keeps_only_rows},
      {"the log of a mask", cube, "m = ones_like(x) m = tril(m) m = log(m) y = add(x, m)", keeps_only_rows},
      {"padding", free_matrix, "y = constant_pad_nd(x; 'pad': [1, 0], 'value': 'inf')", keeps_only_rows},
      {"a pole", two_vectors, "r = relu(w) r = clamp(r; 'max': 'inf') y = div(x, r)", linear},
      {"a pole at a mask", "['n'], {'shape': ['n'], 'dtype': 'bool'}", "y = div(x, w)", linear},
      {"an overflow of a piece", two_vectors, "a = add(w; 'other': 704.4) a = exp(a) y = mul(x, a)", linear},
      {"the largest number", "['n'], {'shape': ['n'], 'dtype': 'bool'}", "y = masked_fill(x, w; 'value': -1.79e308)",
       "'P(sum), R -> P(sum)': 'invalid', 'P(avg), R -> P(avg)': 'always'"},
  });
}

TEST_CASE("right rules pass at their edges, and a side that no input reaches is no alarm") {
  require_verdicts_alone({
      {"relu of abs", free_matrix, "a = abs(x) y = relu(a)", keeps_rows},
      {"a guard", free_matrix, "a = sigmoid(x) y = clamp(a; 'min': -1, 'max': 2)", keeps_rows},
      {"a wave", free_matrix, "a = sin(x) y = clamp(a; 'min': -2, 'max': 2)", keeps_rows},
      {"a share", free_matrix, "a = softmax(x; 'dim': 1) a = amax(a; 'dim': [1]) y = relu(a)", keeps_rows},
      {"a test for NaN", free_matrix, "m = ne(x, x) y = masked_fill(x, m; 'value': 0)", keeps_rows},
      {"to the end", free_matrix, "y = slice(x; 'end': 9223372036854775807)", keeps_rows},
      {"a fixed size", "['m', 4]", "y = slice(x; 'dim': 1, 'end': 100)", keeps_rows},
      {"quantisation", free_matrix,
       "a = abs(x) s = amax(a; 'dim': [1], 'keepdim': true) s = clamp(s; 'min': 1e-8) s = div(s; 'other': 127) "
       "q = div(x, s) q = round(q) q = clamp(q; 'min': -128, 'max': 127) y = mul(q, s)",
       keeps_only_rows},
      {"two halves of a line", free_vector,
       "a = mul(x; 'other': 1e-7) b = clamp(a; 'max': 3.3) c = sub(a; 'other': 3.3) c = relu(c) y = add(b, c)",
       "'P(sum) -> P(sum)': 'always', 'P(max) -> P(max)': 'always'"},
      {"a threshold after a product", "['m', 19], [19, 'n']",
       "a = mul(x; 'other': 0.1) a = mm(a, w) a = sub(a; 'other': 0.7) y = sign(a)",
       "'S(0), R -> S(0)': 'always', 'R, S(1) -> S(1)': 'always'"},
  });
}

TEST_CASE("a side that is not reached is a weak check, which names its site") {
  const std::vector<std::pair<ComposedCase, std::string>> cases{
      {{"a value", free_vector, "a = mul(x; 'other': 1e-100) y = clamp(a; 'max': 1.0)", "'P(sum) -> P(sum)': 'always'"},
       "clamp (step 2 of f): one side was never seen"},
      {{"a size", free_vector, "y = slice(x; 'end': 5000000)", keeps_rows},
       "slice (step 1 of f): \"end\" names position 5000000"},
      {{"every element at once", "['m', 5]",
        "p = ones_like(x) p = cumsum(p; 'dim': 1) p = sin(p) d = sub(x, p) d = abs(d) d = lt(d; 'other': 1e-6) "
        "m = all(d; 'dim': [1], 'keepdim': true) y = masked_fill(x, m; 'value': 0)",
        keeps_rows},
       "all (step 7 of f): no values were found that make it true"},
      {{"no result", "['b', 'q', 'k']",
        "m = ones_like(x; 'dtype': 'bool') m = tril(m; 'diagonal': -40) m = any(m; 'dim': [2], 'keepdim': true) "
        "a = masked_fill(x, m; 'value': '-inf') y = softmax(a; 'dim': -1)",
        keeps_rows},
       "tril (step 2 of f): sizes that are long enough for it give no finite result"}};
  for (const auto& [one, site] : cases) {
    const RuleOutcome outcome = check_composed(one);
    REQUIRE(outcome.warnings.size() == 1);
    CHECK(outcome.failures.empty());
    CHECK(outcome.warnings[0].kind == WarningKind::WeakCheck);
    CHECK(outcome.warnings[0].at == outcome.verdicts[0].rule);
    CHECK_THAT(outcome.warnings[0].message, mentions(site));
  }
  // A counterexample needs no more trials.
  CHECK(findings_of(check_composed({"", free_vector, cases[1].first.body, "'S(0) -> R': 'invalid'"})) == "");
}

TEST_CASE("a counterexample that was solved for is small, and fails when it is run") {
  const RuleOutcome outcome =
      check_composed({"", free_matrix, std::string(narrow_window) + "y = masked_fill(x, m; 'value': 0)", is_not_linear},
                     {.all_counterexamples = true});
  const Replay& replay = *outcome.verdicts.at(0).counterexample;
  CHECK(replay.mesh == std::vector<int64_t>{2});
  CHECK(replay.inputs.at(0).shape == std::vector<int64_t>{1, 1});
  CHECK_THAT(first_failure(run_text(counterexample_text(outcome.verdicts[0]))), mentions("value_mismatch"));
}

TEST_CASE("the pieces of an average take both signs") {
  Random random(0);
  const rules::DrawnInput positive{rules::Numbers(16, 3), 4};
  int mixed = 0;
  for (int trial = 0; trial < 32; ++trial) {
    const rules::Pieces pieces =
        rules::split_input(positive, DType::Float32, {2}, {Placement::partial(Reduction::Avg)}, random);
    CHECK(pieces[0][0] + pieces[1][0] == 6);
    mixed += std::ranges::min(pieces[0]) < 0 ? 1 : 0;
  }
  CHECK(mixed >= 16);
}

}  // namespace
}  // namespace shardsim::internal
