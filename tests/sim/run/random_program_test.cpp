#include "tests/support/random_program.hpp"

#include <cstdlib>

#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

uint64_t program_count() {
  const char* count = std::getenv("SHARDSIM_RANDOM_PROGRAMS");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return count != nullptr ? std::stoull(count) : 300;
}

std::string complaints(const std::string& json, bool share_slots) {
  try {
    const ScenarioResult result = run_text(json, {.share_slots = share_slots});
    std::string text;
    for (const Failure& failure : result.failures)
      text += std::string(name_of(failure.kind)) + " at " + failure.at + ": " + failure.message;
    for (const Warning& warning : result.warnings) text += std::string(name_of(warning.kind)) + ": " + warning.message;
    return text;
  } catch (const InputError& error) {
    return error.what();
  }
}

}  // namespace

TEST_CASE("Right random programs raise no alarm", "[program][random]") {
  for (uint64_t seed = 0; seed < program_count(); ++seed) {
    const std::string json = random_program(seed).json;
    INFO("seed " << seed << "\n" << json);
    CHECK(complaints(json, true) == "");
    CHECK(complaints(json, false) == "");
  }
}

TEST_CASE("A fault planted in a random program is found at its step", "[program][random]") {
  const PlantedFault fault = GENERATE(PlantedFault::WrongRule, PlantedFault::DroppedAllReduce,
                                      PlantedFault::DoubledAllReduce, PlantedFault::WrongGradPlacements);
  for (uint64_t seed = 0; seed < program_count() / 10; ++seed) {
    const RandomProgram program = random_program(seed, fault);
    INFO("seed " << seed << "\n" << program.json);
    const ScenarioResult result = run_text(program.json);
    CHECK((result.passed() ? "no failure" : result.failures[0].at) == program.fails_at);
  }
}

}  // namespace shardsim::internal
