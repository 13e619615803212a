#include "tests/support/random_program.hpp"

#include <cstdlib>

#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

uint64_t program_count() {
  const char* count = std::getenv("SHARDSIM_RANDOM_PROGRAMS");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return count != nullptr ? std::stoull(count) : 400;
}

bool is_weak_check(const Warning& warning) { return warning.kind == WarningKind::WeakCheck; }

}  // namespace

TEST_CASE("Right random programs raise no alarm, and few a weak check", "[program][random]") {
  uint64_t weak = 0;
  std::string reasons;
  for (uint64_t seed = 0; seed < program_count(); ++seed) {
    const std::string json = random_program(seed).json;
    INFO("seed " << seed << "\n" << json);
    for (const bool share_slots : {true, false}) {
      ScenarioResult result;
      CHECK_NOTHROW(result = run_text(json, {.share_slots = share_slots}));
      CHECK(first_failure(result) == "none");
      CHECK(std::ranges::all_of(result.warnings, is_weak_check));
      if (!share_slots || result.warnings.empty()) continue;
      ++weak;
      reasons += fmt::format("seed {}: {}\n", seed, result.warnings[0].message);
    }
  }
  INFO(reasons);
  WARN(weak << " of " << program_count() << " right programs raised a weak check");
  CHECK(100 * weak < program_count());
}

TEST_CASE("A fault planted in a random program fails at its step, or at least is a weak check", "[program][random]") {
  const uint64_t count = program_count() / 2;
  uint64_t only_weak = 0;
  for (uint64_t seed = 0; seed < count; ++seed) {
    const RandomProgram program = random_program(seed, true);
    INFO("seed " << seed << ", " << program.fault << " at " << program.fails_at << "\n" << program.json);
    ScenarioResult result;
    CHECK_NOTHROW(result = run_text(program.json));
    INFO(first_failure(result));
    if (!result.passed() && result.failures[0].at == program.fails_at) continue;
    ++only_weak;
    CHECK(std::ranges::count(result.warnings, program.fails_at, &Warning::at) > 0);
  }
  WARN(only_weak << " of " << count << " faults did not fail at their step");
  CHECK(100 * only_weak <= count);
}

}  // namespace shardsim::internal
