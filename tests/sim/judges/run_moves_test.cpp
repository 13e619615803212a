#include "sim/judges/moves/run_moves.hpp"

#include "core/tensor/host_device.hpp"
#include "sim/input/scenario.hpp"
#include "tests/support/catch.hpp"

using namespace shardsim::internal;

namespace {

const std::string square = R"({"shape": [2, 2], "names": ["dp", "tp"]})";

MovesOutcome outcome_of(const std::string& entry, const RunSettings& settings = {}, const std::string& mesh = square) {
  const Node scenario = Node::parse(R"({"mesh": )" + mesh + R"(, "redistributions": [{)" + entry + "}]}", "moves.json");
  HostBackend backend(serial_host());
  return run_moves(read_scenario(scenario, "moves").moves, backend, settings);
}

/// "kind: message" of the first failure.
std::string verdict(const std::string& entry) {
  const MovesOutcome outcome = outcome_of(entry);
  return outcome.failures.empty() ? "passes"
                                  : std::string(name_of(outcome.failures[0].kind)) + ": " + outcome.failures[0].message;
}

std::string planned(const std::string& shape, const std::string& from, const std::string& to,
                    const std::string& steps) {
  return R"("shape": )" + shape + R"(, "from": ")" + from + R"(", "to": ")" + to + R"(", "plan": [)" + steps + "]";
}

const std::string gather_both = R"({"op": "all_gather", "mesh_dim": ["dp", "tp"], "dim": 0})";
const std::string gather_dp = R"({"op": "all_gather", "mesh_dim": "dp", "dim": 0})";
const std::string gather_tp = R"({"op": "all_gather", "mesh_dim": "tp", "dim": 0})";
const std::string reduce_dp = R"({"op": "all_reduce", "mesh_dim": "dp"})";
const std::string reduce_tp = R"({"op": "all_reduce", "mesh_dim": "tp"})";

}  // namespace

TEST_CASE("a sweep checks every pair, in order, near the lower bound") {
  const MovesOutcome outcome =
      outcome_of(R"("shape": [16, 16], "from": "*", "to": "*")", {}, R"({"shape": [2, 2, 2]})");
  REQUIRE(outcome.moves.size() == size_t{64} * 27);
  CHECK(outcome.failures.empty());
  CHECK(outcome.moves[1].to == std::vector<std::string>{"R", "R", "S(0)"});
  CHECK(std::ranges::all_of(outcome.moves, &MoveResult::checked));
  int64_t bytes = 0;
  int64_t bound = 0;
  for (const MoveResult& move : outcome.moves) {
    bytes += move.lower_bound ? move.bytes : 0;
    bound += move.lower_bound.value_or(0);
  }
  CHECK(10 * bytes <= 11 * bound);
}

TEST_CASE("right plans pass") {
  CHECK(verdict(planned("[8, 3]", "S(0), S(0)", "R, R", gather_both)) == "passes");
  CHECK(verdict(planned("[5, 3]", "S(0), S(0)", "R, R", gather_tp + "," + gather_dp)) == "passes");
  CHECK(verdict(planned("[5]", "R, R", "R, S(0)", R"({"op": "chunk", "mesh_dim": "tp", "dim": -1})")) == "passes");
  CHECK(verdict(planned("[5, 3]", "S(0), R", "S(1), R",
                        R"({"op": "all_to_all", "mesh_dim": "dp", "split_dim": 1, "concat_dim": 0})")) == "passes");
  CHECK(verdict(planned(
            "[5, 3]", "S(0), S(1)", "S(1), S(0)",
            R"({"op": "permute_ranks", "mesh_dim": ["dp", "tp"], "pairs": [[0, 0], [1, 2], [2, 1], [3, 3]]})")) ==
        "passes");
  const std::string one_by_one = reduce_dp + "," + reduce_tp;
  for (const char* from : {"P(max), P(max)", "P(avg), P(avg)", "P(sum), P(avg)", "P(product), P(product)"}) {
    CHECK(verdict(planned("[5]", from, "R, R", one_by_one)) == "passes");
    CHECK(verdict(planned("[5]", from, "R, R", R"({"op": "all_reduce", "mesh_dim": ["dp", "tp"]})")) == "passes");
  }
}

TEST_CASE("broken plans are caught, with the first wrong rank and element") {
  CHECK_THAT(verdict(planned("[8, 3]", "S(0), S(0)", "R, R", gather_dp + "," + gather_tp)),
             mentions("value_mismatch") && mentions("rank 0 has 12 and not 6 at [2, 0]") &&
                 mentions("12 is element [4, 0], which started on rank 2"));
  CHECK_THAT(verdict(planned("[5, 3]", "S(0), S(0)", "R, R", gather_both)),
             mentions("value_mismatch") && mentions("padding"));
  CHECK_THAT(verdict(planned("[8]", "S(0), S(0)", "R, R", gather_tp)), mentions("shape_mismatch"));
  CHECK_THAT(verdict(planned("[5]", "S(0), R", "R, R", reduce_dp)), mentions("shape_mismatch") && mentions("plan[0]"));
  CHECK_THAT(verdict(planned("[8]", "P(sum), P(sum)", "R, R", reduce_dp)), mentions("replica_mismatch"));
  CHECK_THAT(verdict(planned("[8]", "P(sum), R", "R, R", reduce_dp + "," + reduce_dp)), mentions("value_mismatch"));
  CHECK_THAT(verdict(planned("[8]", "R, R", "P(sum), R", "")), mentions("value_mismatch"));
}

TEST_CASE("elements that the dtype cannot tell apart are still told apart") {
  const std::string swap_middle =
      R"({"op": "permute_ranks", "mesh_dim": ["dp", "tp"], "pairs": [[0, 0], [1, 2], [2, 1], [3, 3]]})";
  CHECK_THAT(verdict(R"("dtype": "bool", )" + planned("[8]", "S(0), S(0)", "S(0), S(0)", swap_middle)),
             mentions("rank 1 has 4 and not 2"));
}

TEST_CASE("a move's expectations are checked") {
  const std::string move = R"("shape": [3], "from": "[S(0), R]", "to": "[R, S(0)]", "expect": )";
  CHECK(verdict(move + R"({"shards": [[0, 1], [2], [0, 1], [2]], "max_bytes": 8})") == "passes");
  CHECK_THAT(verdict(move + R"({"shards": [[0, 1], [2], [0, 1], [3]]})"),
             mentions("expectation") && mentions("rank 3"));
  CHECK_THAT(verdict(move + R"({"shards": [[0, 1], [2], [0], [2]]})"), mentions("rank 2 has 2 elements"));
  CHECK_THAT(verdict(move + R"({"max_bytes": 7})"), mentions("max_bytes is 7"));
  CHECK_THAT(verdict(move + R"({"collectives": {}})"), mentions("no collective was expected"));
}

TEST_CASE("a move too large for memory is refused, but can be planned") {
  const std::string huge = R"("shape": [1000000, 1000000], "from": "S(0), R", "to": "R, R")";
  CHECK_THROWS_WITH(outcome_of(huge), mentions("memory") && mentions("--shapes-only"));
  const MoveResult planned_only = outcome_of(huge, {.shapes_only = true}).moves.at(0);
  CHECK(planned_only.bytes == 2'000'000'000'000);
  CHECK_FALSE(planned_only.checked);
}

TEST_CASE("bad moves are input errors that name their place") {
  CHECK_THROWS_WITH(outcome_of(R"("shape": [4], "form": "*", "to": "*")"), mentions("from"));
  CHECK_THROWS_WITH(outcome_of(R"("shape": [4], "from": "S(1), R", "to": "*")"), mentions("redistributions[0].from"));
  const auto with_step = [](const std::string& step) { return outcome_of(planned("[4]", "R, R", "R, R", step)); };
  CHECK_THROWS_WITH(with_step(R"({"op": "allgather"})"), mentions("all_gather"));
  CHECK_THROWS_WITH(with_step(R"({"op": "chunk", "mesh_dim": "dp", "dim": 1})"), mentions("plan[0].dim"));
  CHECK_THROWS_WITH(with_step(R"({"op": "permute_ranks", "mesh_dim": "dp"})"), mentions("shift"));
  CHECK_THROWS_WITH(with_step(R"({"op": "permute_ranks", "mesh_dim": "dp", "pairs": [[0, 1], [1, 1]]})"),
                    mentions("once"));
}

TEST_CASE("the first element cannot be lost, doubled or squared unseen") {
  CHECK(verdict(planned("[]", "P(sum), R", "R, R", reduce_dp)) == "passes");
  CHECK_THAT(verdict(planned("[]", "P(sum), R", "R, R", reduce_dp + ", " + reduce_dp)), mentions("value_mismatch"));
  CHECK_THAT(verdict(planned("[1]", "P(product), R", "R, R", reduce_dp + ", " + reduce_dp)),
             mentions("value_mismatch"));
  const std::string drop = R"({"op": "permute_ranks", "mesh_dim": "dp", "pairs": [[0, 1]]})";
  CHECK_THAT(verdict(planned("[1]", "S(0), R", "R, R", gather_dp + ", " + drop)), mentions("0 is padding"));
  CHECK(
      verdict(
          R"json("shape": [2], "from": "S(0), R", "to": "R, S(0)", "expect": {"shards": [[0], [1], [0], [1]]})json") ==
      "passes");
}
