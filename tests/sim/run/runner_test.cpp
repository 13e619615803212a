#include "sim/run/runner.hpp"

#include "sim/report/formats.hpp"
#include "sim/runtime/threads.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

const std::string sound = R"j("rules": [{"op": "neg", "inputs": [["n"]], "claims": ["S(0) -> S(0)"]}])j";
const std::string unsound = R"j("rules": [{"op": "exp", "inputs": [["n"]], "claims": ["P(sum) -> P(sum)"]}])j";

Report run_file(const std::string& text, int threads = 1, std::string_view filter = "", RunSettings settings = {}) {
  Report report;
  with_threads(threads, [&] {
    report = run_scenarios({scenarios_in(Node::parse(text, "in/f.json"))}, filter, *make_simulator(), {settings});
  });
  return report;
}

TEST_CASE("a bad scenario is an input error") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "nothing to check"},
      {R"("rules": [], "steps": [], "redistributions": [])", "nothing to check"},
      {sound + R"(, "tensors": {})", "tensors: there is nothing to check"},
      {R"("version": 2, "novelty": 1)", "version 2"},
      {R"("rule": [])", R"(did you mean "rules")"},
      {sound + R"(, "name": 3)", "name: expected a string"},
      {sound + R"(, "expect_failure": {"kind": "deadlok"})", R"(did you mean "deadlock")"},
      {sound + R"(, "expect_failure": {"kind": []})", "at least one"},
      {sound + R"(, "expect_warnings": ["order_change"])", R"(did you mean "order_changed")"}};
  for (const auto& entry : cases) CHECK_THROWS_WITH(run_text("{" + entry.first + "}"), mentions(entry.second));
  CHECK_THROWS_WITH(run_file("[]"), mentions("nothing to check"));
}

TEST_CASE("a scenario passes if its first failure is the expected one") {
  const auto expecting = [](const std::string& body, const std::string& failure) {
    return run_text("{" + body + R"(, "expect_failure": )" + failure + "}");
  };
  const ScenarioResult met =
      expecting(unsound, R"j({"kind": ["deadlock", "invalid_rule"], "at": "P(sum) -> P(sum)"})j");
  CHECK(met.passed());
  CHECK(name_of(met.expected_failures.at(0).kind) == "invalid_rule");

  CHECK_THAT(expecting(unsound, R"({"kind": "deadlock"})").failures.at(1).message, mentions("is invalid_rule"));
  CHECK(name_of(expecting(unsound, R"({"kind": "invalid_rule", "at": "y"})").failures.at(1).kind) == "expectation");
  CHECK_THAT(expecting(sound, R"({"kind": "expectation"})").failures.at(0).message, mentions("nothing failed"));
}

TEST_CASE("an expected failure does not excuse a missing warning") {
  const ScenarioResult result =
      run_text("{" + unsound + R"(, "expect_failure": {"kind": "invalid_rule"}, "expect_warnings": "names_differ"})");
  CHECK_THAT(result.failures.at(0).message, mentions("names_differ"));
}

TEST_CASE("a report keeps the input's order and its bytes on any threads", "[threads]") {
  const std::string file = "[{" + unsound + "}, 7, {" + sound + R"(, "name": "last"}])";
  const Report report = run_file(file);
  REQUIRE(report.scenarios.size() == 2);
  CHECK(report.scenarios[0].name == "f[0]");
  CHECK(report.scenarios[1].name == "last");
  CHECK_THAT(report.errors.at(0), mentions("[1]: expected a scenario"));
  CHECK(json_report(run_file(file, 4)) == json_report(report));
}

TEST_CASE("programs, rules and redistributions run side by side, and give what they give alone", "[threads]") {
  const auto shipped_on = [](int threads, int64_t& parts_done) {
    const std::string folder = SHARDSIM_SOURCE_DIR "/scenarios/";
    const Inputs inputs = read_inputs({folder + "quickstart.json", folder + "hsdp.json", folder + "pipeline.json",
                                       folder + "expert_parallel.json", folder + "mistakes.json"});
    Report report;
    with_threads(threads, [&] {
      report = run_scenarios(inputs, "", *make_simulator(), {{.pictures = true}},
                             [&](int64_t done, int64_t /*total*/) { parts_done = done; });
    });
    return report;
  };
  int64_t done_alone = 0;
  int64_t done_together = 0;
  const Report together = shipped_on(4, done_together);
  CHECK(together.passed());
  CHECK(json_report(together) == json_report(shipped_on(1, done_alone)));
  CHECK(done_together == done_alone);
}

TEST_CASE("a filter picks scenarios and leaves their results as they were") {
  const std::string file = "[{" + sound + "}, {" + unsound + "}]";
  const Report picked = run_file(file, 1, "[1]");
  REQUIRE(picked.scenarios.size() == 1);
  CHECK(counterexample_text(picked.scenarios[0].rules.at(0)) ==
        counterexample_text(run_file(file).scenarios.at(1).rules.at(0)));
  CHECK_THAT(run_file(file, 1, "absent").errors.at(0), mentions("--filter"));
}

TEST_CASE("a scenario that needs more than its share of the memory runs alone", "[threads]") {
  const std::string program = R"({"mesh": {"shape": [2]}, "tensors": {"x": {"shape": [256, 256]}},
                                  "steps": [{"op": "neg", "in": ["x"], "out": "y"}]})";
  // The least power of two that lets one run, so that half of it does not.
  RunSettings settings{.max_memory = 1024};
  CHECK_THAT(run_file(program, 1, "", settings).errors.at(0), mentions("memory"));
  while (settings.max_memory < 1e10 && !run_file(program, 1, "", settings).passed()) settings.max_memory *= 2;
  const Report both = run_file("[" + program + "," + program + "]", 2, "", settings);
  CHECK(both.passed());
  CHECK(both.scenarios.size() == 2);
}

TEST_CASE("a parallel loop throws its lowest index's error", "[threads]") {
  const auto fail_from_5 = [](int64_t i) {
    if (i >= 5) refuse("task {}", i);
  };
  CHECK_THROWS_WITH(with_threads(4, [&] { parallel_for(200, fail_from_5); }), "task 5");
}

}  // namespace
}  // namespace shardsim::internal
