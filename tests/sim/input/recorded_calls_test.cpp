#include "sim/input/recorded_calls.hpp"

#include <fmt/format.h>

#include "sim/run/run_program.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/json_text.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

std::string recorded_sum(std::string_view group, int size = 4) {
  return fmt::format(
      R"({{"op": "all_reduce", "file": "train.py", "line": 7, "group": {}, "dtype": "float32", "shapes": [[{}]], "reduce_op": "sum", "detail": "", "tag": ""}})",
      group, size);
}

std::string recorded_message(std::string_view op, int peer) {
  return fmt::format(
      R"({{"op": "{}", "file": "train.py", "line": 8, "peer": {}, "dtype": "float32", "shape": [4], "tag": ""}})", op,
      peer);
}

std::string recorded_wait(int index) {
  return fmt::format(R"({{"op": "wait", "file": "train.py", "line": 9, "for": {}}})", index);
}

std::string outcome_of_trace(const std::vector<std::vector<std::string>>& by_rank) {
  std::vector<std::string> lists(by_rank.size());
  std::ranges::transform(by_rank, lists.begin(), json_array);
  return first_failure(
      run_program(read_recorded_calls(parse(json_array(lists))), *make_simulator(), {.shapes_only = true}));
}

TEST_CASE("recorded calls meet in groups that no mesh has") {
  const std::string odd = recorded_sum("[3, 0, 1]");
  const std::string pair = recorded_sum("[1, 2]");
  CHECK(outcome_of_trace({{odd}, {pair, odd}, {pair}, {odd}}) == "none");
  CHECK_THAT(outcome_of_trace({{odd}, {pair}, {pair}, {odd}}), mentions("deadlock") && mentions("rank 1 has finished"));
  CHECK_THAT(outcome_of_trace({{}, {pair}, {recorded_sum("[1, 2]", 5)}}),
             mentions("disagree in shape") && mentions("line 7"));
  CHECK_THROWS_WITH(outcome_of_trace({{pair}, {pair}, {pair}}), mentions("rank 0 is not in the group"));
}

TEST_CASE("recorded messages block only where they are waited for") {
  const auto exchange = [](int peer, bool waits_early) {
    return waits_early ? std::vector{recorded_message("recv", peer), recorded_wait(0), recorded_message("send", peer)}
                       : std::vector{recorded_message("recv", peer), recorded_message("send", peer), recorded_wait(0),
                                     recorded_wait(1), recorded_wait(1)};
  };
  CHECK(outcome_of_trace({exchange(2, false), {}, exchange(0, true)}) == "none");
  CHECK_THAT(outcome_of_trace({exchange(2, true), {}, exchange(0, true)}), mentions("cycle: 0 -> 2 -> 0"));
}

TEST_CASE("recorded split sizes must be what the other members expect") {
  const auto exchange = [](std::string_view sent, std::string_view received) {
    return std::vector{fmt::format(R"({{"op": "all_to_all", "file": "train.py", "line": 7, "group": [1, 0],
      "dtype": "float32", "shapes": [[4]], "reduce_op": "sum", "detail": "", "tag": "", "uneven": true, "sent": {},
      "received": {}}})",
                                   sent, received)};
  };
  CHECK(outcome_of_trace({exchange("[1, 3]", "[2, 3]"), exchange("[2]", "[2, 1]")}) == "none");
  CHECK_THAT(outcome_of_trace({exchange("[1, 3]", "[2, 3]"), exchange("[2]", "[2]")}),
             mentions("rank 0 sends 1 element(s) to rank 1, which expects 2"));
  CHECK_THROWS_WITH(outcome_of_trace({exchange("[1, 2, 3]", "[2]"), {}}), mentions("one for each of 2 members"));
}

}  // namespace

}  // namespace shardsim::internal
