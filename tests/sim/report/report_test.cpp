#include <sstream>

#include "core/ops/registry.hpp"
#include "sim/input/json/node.hpp"
#include "sim/report/escape.hpp"
#include "sim/report/formats.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

Report sample() {
  const ScenarioResult failed{
      .name = "a<b>\x1b[2J",
      .source = {"my file.json", 1},
      .failures = {{FailureKind::ValueMismatch, "y", "y is wrong\nrank 1 has 3", {"my file.json", 7}}},
      .rules = {{"neg", "neg", "R -> P(sum)", "invalid", 1, false,
                 Replay{{2}, {{{1}, DType::Float32, {"R"}, {1.0}}}, 1, Registry().get("neg")}}}};
  const ScenarioResult passed{.name = "mlp",
                              .source = {"mlp.json", 1},
                              .warnings = {{WarningKind::OrderChanged, "iteration 1 differs"}},
                              .moves = {{{"S(0)"}, {"R"}, {{"all_gather", 1}}, 768}},
                              .steps = 2,
                              .checks_not_run = 3,
                              .traffic = {{"all_reduce", "tp", 2, 4096}}};
  return {"sim", 5, {failed, passed}, {"bad.json:1:1: \"x\" & y"}};
}

TEST_CASE("the text report explains failures, and says what was not run and how to rerun") {
  const std::string text = text_report(sample(), {.rerun_flags = " --seed 5"});
  CHECK_THAT(text, mentions("value_mismatch  y is wrong  my file.json:7\n        rank 1 has 3\n"));
  CHECK_THAT(text, mentions("PASS  mlp  (1 redistribution, 2 steps, 3 value checks NOT run, 1 warning)"));
  CHECK_THAT(text, mentions("shardsim run 'my file.json' --filter $'a") && mentions("' --seed 5\n"));
  CHECK_THAT(text, mentions("1 failed, 1 input error, 1 passed, 1 warning"));
  CHECK_THAT(text, !mentions("\x1b"));
  CHECK_THAT(text_report(sample(), {.colour = true}), mentions("\x1b[1;31mFAIL") && !mentions("\x1b[2J"));
}

TEST_CASE("the text report gives ranks that hold the same one line of memory") {
  const auto text_for = [](int different_peaks) {
    ScenarioResult result{.name = "stages"};
    for (int rank = 0; rank < 16; ++rank) {
      const int step = rank * different_peaks / 16;
      const double bytes = 100 - step;
      result.memory.push_back({.ranks = {rank}, .peak_bytes = bytes, .at_peak = {bytes}});
    }
    return text_report({"sim", 0, {result}, {}}, {});
  };
  CHECK_THAT(text_for(2), mentions("peak 100 B, parameters 0 B, on ranks 0-7") &&
                              mentions("peak 99 B, parameters 0 B, on ranks 8-15") && !mentions("other ranks"));
  CHECK_THAT(text_for(8), mentions("on ranks 10-11") && !mentions("on ranks 12") && mentions("on the other ranks"));
}

TEST_CASE("the JSON report parses, and embeds counterexamples as objects") {
  const Node report = Node::parse(json_report(sample()), "report.json");
  CHECK_FALSE(report.at("passed").as_bool());
  CHECK(report.at("errors").items().size() == 1);
  const std::vector<Node> scenarios = report.at("scenarios").items();
  CHECK(scenarios.at(0).at("name").as_string() == sample().scenarios[0].name);
  CHECK(scenarios.at(0).at("failures").items().at(0).at("line").as_integer() == 7);
  CHECK(scenarios.at(0).at("rules").items().at(0).at("counterexample").is_object());
  CHECK(scenarios.at(1).at("redistributions").items().at(0).at("collectives").at("all_gather").as_integer() == 1);
  CHECK(scenarios.at(1).at("traffic").items().at(0).at("bytes").as_integer() == 4096);
}

TEST_CASE("the JUnit report counts failures and errors, and escapes names") {
  const std::string xml = junit_report(sample());
  CHECK_THAT(xml, mentions(R"(<testsuites name="shardsim" tests="3" failures="1" errors="1">)"));
  CHECK_THAT(xml, mentions(R"(name="a&lt;b&gt;\x1b[2J")") && mentions("&quot;x&quot; &amp; y"));
  CHECK_THAT(xml, mentions(R"(<failure type="value_mismatch" message="y is wrong">)") && mentions("NOT run: 3"));
}

TEST_CASE("annotations place failures, warnings and input errors") {
  CHECK(github_annotations(sample(), "") ==
        "::error file=bad.json,line=1,col=1,title=input error::bad.json:1:1: \"x\" & y\n"
        "::error file=my file.json,line=7,title=a<b>\\x1b[2J%3A value_mismatch::y is wrong%0Arank 1 has 3\n"
        "::warning file=mlp.json,line=1,title=mlp%3A order_changed::iteration 1 differs\n");
  CHECK(github_annotations({.errors = {"/top/a:1,b.json:2:3: 50%", "gone.json: cannot be read"}}, "/top") ==
        "::error file=a%3A1%2Cb.json,line=2,col=3,title=input error::/top/a:1,b.json:2:3: 50%25\n"
        "::error title=input error::gone.json: cannot be read\n");
}

TEST_CASE("JUnit cases of one name are told apart") {
  const std::string xml = junit_report(
      {.scenarios = {{.name = "a"}, {.name = "a (2)"}, {.name = "a"}, {.name = "a"}}, .errors = {"e", "e"}});
  for (const char* name : {"a", "a (2)", "a (3)", "a (4)", "e", "e (2)"}) {
    CHECK_THAT(xml, mentions(fmt::format("<testcase name=\"{}\" ", name)));
  }
}

TEST_CASE("the last annotation that GitHub shows of a level names the rest") {
  Report report;
  for (int i = 0; i < 12; ++i) {
    ScenarioResult& result = report.scenarios.emplace_back(ScenarioResult{fmt::format("s{}", i), {"f.json", i + 1}});
    result.failures.push_back({FailureKind::Deadlock, "x", "stuck"});
    if (i < 10) result.warnings.push_back({WarningKind::OrderChanged, "moved"});
  }
  const std::string commands = github_annotations(report, "");
  CHECK(std::ranges::count(commands, '\n') == 20);
  CHECK_THAT(commands, mentions("::error title=3 more errors::") && mentions("%0As9: deadlock (f.json:10)%0As10") &&
                           mentions("s11: deadlock (f.json:12)\n::warning"));
  CHECK_THAT(commands, mentions("title=s9%3A order_changed") && !mentions("more warnings"));
}

TEST_CASE("no name becomes a command in a CI log") {
  const std::string name = " ::error::a\n::error::b ##[error]c";
  const Report report{
      .scenarios = {{.name = name, .failures = {{FailureKind::Deadlock, name, name + name, {name, 1}}}}}};
  for (const std::string& text :
       {text_report(report, {}), json_report(report), junit_report(report), html_report(report)}) {
    CHECK_THAT(text, !mentions("##["));
    std::istringstream lines(text);
    for (std::string word, rest; lines >> word && std::getline(lines, rest);) {
      if (word.starts_with("::")) FAIL_CHECK(word << rest);
    }
  }
  CHECK(Node::parse(json_report(report), "").at("scenarios").items().at(0).at("name").as_string() == name);
  CHECK(printable("aten::mm") == "aten::mm");
}

TEST_CASE("users' text stays text") {
  CHECK(printable("größe\n\u009b\u2028\xff") == "größe\\x0a\\u009b\\u2028\ufffd");
  CHECK(shell_word("a/b.json") == "a/b.json");
  CHECK(shell_word("it's $x") == R"('it'\''s $x')");
  CHECK(shell_word("a\tb") == R"($'a\x09b')");
}

}  // namespace
}  // namespace shardsim::internal
