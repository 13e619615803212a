#include <fmt/format.h>
#include <fmt/ranges.h>

#include "sim/report/formats.hpp"
#include "sim/report/pictures/frames.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

using Words = std::vector<std::string>;

BlockMap map_of(const Mesh& mesh, const Dims& shape, std::string_view placements) {
  return map_blocks(mesh, Layout(mesh.shape(), shape, parse_placements(placements)));
}

Words labels(const BlockMap& map) {
  Words words;
  for (const BlockMap::Block& block : map.blocks) words.push_back(block.label);
  return words;
}

Words marks(const Timeline& timeline) {
  Words words;
  for (const Timeline::Lane& lane : timeline.lanes) {
    words.push_back(fmt::format("{} {} at {} of {}", lane.mark, lane.awaited, lane.marked_call, lane.count));
  }
  return words;
}

std::vector<Frame> frames_of(std::string_view move) {
  const std::string scenario =
      fmt::format(R"({{"mesh": {{"shape": [2, 2], "names": ["dp", "tp"]}}, "redistributions": [{}]}})", move);
  BlockMaps maps;
  return draw_move(*run_text(scenario, {.pictures = true}).moves.at(0).picture, maps);
}

Timeline timeline_of(int ranks, std::string_view steps) {
  return run_text(fmt::format(R"({{"mesh": {{"shape": [{}], "names": ["x"]}}, "tensors": {{"A": {{"shape": [2]}}}},
                                  "steps": [{{"op": "to_local", "in": "A", "out": "a"}}, {}]}})",
                              ranks, steps),
                  {.pictures = true})
      .timeline;
}

TEST_CASE("a block map follows nested, strided and empty shards, and the order of the ranks") {
  const BlockMap nested = map_of(Mesh({2, 2}), {10}, "S(0), S(0)");
  CHECK(nested.columns == Words{"0:3", "3:5", "5:8", "8:10"});
  CHECK(labels(nested) == Words{"0", "1", "2", "3"});
  CHECK(labels(map_of(Mesh({2}), {8}, "_S(0, 2)")) == Words{"0", "1", "0", "1"});
  CHECK(labels(map_of(Mesh({2, 2}, {}, {3, 2, 1, 0}), {4, 4}, "S(1), R")) == Words{"2,3", "0,1"});
  CHECK(map_of(Mesh({4}), {5}, "S(0)").notes.back() == "nothing is on rank 3");
  CHECK(labels(map_of(Mesh({4}), {}, "R")) == Words{"0-3"});
  CHECK(map_of(Mesh({4}), {0, 3}, "S(1)").blocks.empty());
}

TEST_CASE("a block map nests rows when three dimensions are cut") {
  const BlockMap map = map_of(Mesh({2, 2, 2}), {2, 9, 4, 6}, "S(3), S(0), S(2)");
  CHECK(map.rows == Words{"0:1, 0:2", "0:1, 2:4", "1:2, 0:2", "1:2, 2:4"});
  CHECK(labels(map) == Words{"0", "4", "1", "5", "2", "6", "3", "7"});
  CHECK(map.notes.front() == "rows are dims 0, 2; columns are dim 3");
}

TEST_CASE("a block map of many ranks keeps both ends") {
  const BlockMap rows = map_of(Mesh({2048, 8}), {4096, 3}, "S(0), R");
  REQUIRE(rows.rows.size() == 16);
  CHECK(rows.rows[13] == "...");
  CHECK(rows.rows.back() == "4094:4096");
  CHECK(rows.blocks.back().label == "16376-16383");
  CHECK(map_of(Mesh({2048, 8}), {8}, "R, S(0)").blocks.back().label == "7,15,..,16383");
}

TEST_CASE("a block map of a strided shard keeps both ends of any number of pieces") {
  const BlockMap map = map_of(Mesh({2}), {int64_t{1} << 42}, "_S(0, 1099511627776)");
  CHECK(labels(map) == Words{"0", "1", "0", "1", "0", "", "0", "1"});
  CHECK(map.columns.back() == "4398046511102:4398046511104");
}

TEST_CASE("a picture for the terminal has colour only on request, and its caption stays text") {
  const BlockMap map = map_of(Mesh({2}), {3}, "S(0)");
  CHECK(text_picture("a\x1b", map, {}) ==
        "a\\x1b: [S(0)]\n"
        "     0:2   2:3\n"
        "   ┌─────┬─────┐\n"
        "   │  0  │  1  │\n"
        "   └─────┴─────┘\n"
        "  columns are dim 0\n");
  CHECK_THAT(text_picture("a", map, {.colour = true}), mentions("m  1  \x1b[0m"));
}

TEST_CASE("a right plan of a user's ends in the target's blocks, in order") {
  const std::vector<Frame> frames = frames_of(R"j({"shape": [7, 6], "from": "S(0), S(0)", "to": "S(1), R", "plan": [
      {"op": "all_gather", "mesh_dim": "tp", "dim": 0},
      {"op": "all_to_all", "mesh_dim": "dp", "split_dim": 1, "concat_dim": 0}]})j");
  REQUIRE(frames.size() == 4);
  CHECK(labels(*frames[1].blocks) == Words{"0,1", "0,1", "2,3", "2,3"});
  CHECK(frames[2].step == "all_to_all over dp");
  CHECK(frames[2].blocks->title.empty());
  CHECK(labels(*frames[2].blocks) == Words{"0,1", "2,3", "0,1", "2,3", "0,1", "2,3", "0,1", "2,3"});
}

TEST_CASE("a wrong plan of a user's shows padding, lost blocks and steps that cannot run") {
  const std::vector<Frame> padded = frames_of(R"j({"shape": [5], "from": "S(0), S(0)", "to": "R, R", "plan": [
      {"op": "all_gather", "mesh_dim": ["dp", "tp"], "dim": 0}]})j");
  CHECK(padded.at(1).blocks->title == "out of order, or padded, on ranks 0-3");
  CHECK(labels(*padded.at(1).blocks) == Words{"0-3", "0-3", "0-3", "none"});

  const std::vector<Frame> refused = frames_of(R"j({"shape": [3, 3], "from": "S(0), R", "to": "R, R", "plan": [
      {"op": "all_gather", "mesh_dim": "dp", "dim": 1}]})j");
  CHECK_THAT(refused.at(1).blocks->notes.at(0), mentions("cannot join"));
}

TEST_CASE("a user's plan shows what is still pending, and a reduction of what was not") {
  const std::vector<Frame> frames = frames_of(R"j({"shape": [4], "from": "P(sum), R", "to": "R, R", "plan": [
      {"op": "all_reduce", "mesh_dim": "tp"}]})j");
  CHECK_THAT(fmt::to_string(fmt::join(frames.at(1).blocks->notes, "; ")),
             mentions("pending: sum over mesh dim dp") && mentions("reduced over tp, where nothing was pending"));
}

TEST_CASE("a timeline tells the ranks of a cycle from those that wait for it") {
  const Timeline timeline = timeline_of(3, R"(
      {"op": "send", "in": "a", "args": {"mesh_dim": "x", "dst": 1}, "when": {"ranks": [0]}},
      {"op": "send", "in": "a", "args": {"mesh_dim": "x", "dst": 2}, "when": {"ranks": [1]}},
      {"op": "send", "in": "a", "args": {"mesh_dim": "x", "dst": 1}, "when": {"ranks": [2]}})");
  CHECK(marks(timeline) == Words{"waits 1 at 0 of 1", "cycle 2 at 0 of 1", "cycle 1 at 0 of 1"});
}

TEST_CASE("a timeline marks a collective in a cycle, and a message that nobody receives") {
  CHECK(marks(timeline_of(2, R"(
      {"op": "recv", "out": "b", "args": {"mesh_dim": "x", "src": 1, "shape": [2]}, "when": {"ranks": [0]}},
      {"op": "barrier", "args": {"mesh_dim": "x"}},
      {"op": "send", "in": "a", "args": {"mesh_dim": "x", "dst": 0}, "when": {"ranks": [1]}})")) ==
        Words{"cycle 1 at 0 of 2", "cycle 0 at 0 of 2"});
  CHECK(marks(timeline_of(
            2, R"({"op": "isend", "in": "a", "args": {"mesh_dim": "x", "dst": 1}, "when": {"ranks": [0]}})")) ==
        Words{"waits 1 at 0 of 1", " -1 at -1 of 0"});
}

TEST_CASE("a timeline marks every message that nobody meets, and tells the sends that do not block") {
  const Timeline timeline = timeline_of(3, R"(
      {"op": "isend", "in": "a", "args": {"mesh_dim": "x", "dst": 2}, "when": {"ranks": [0]}},
      {"op": "send", "in": "a", "args": {"mesh_dim": "x", "dst": 2}, "when": {"ranks": [1]}})");
  CHECK(marks(timeline) == Words{"waits 2 at 0 of 1", "waits 2 at 0 of 1", " -1 at -1 of 0"});
  CHECK(timeline.calls.at(0).kind == "isend");
  CHECK(timeline.calls.at(1).kind == "send");
}

TEST_CASE("a timeline of a sound program has no marks, and like ranks share a lane") {
  const Timeline timeline =
      timeline_of(100, R"({"op": "all_reduce", "in": "a", "out": "b", "args": {"mesh_dim": "x"}})");
  REQUIRE(timeline.lanes.size() == 1);
  CHECK(timeline.lanes[0].ranks.size() == 100);
  CHECK(timeline.lanes[0].mark.empty());
  CHECK(timeline.calls.at(timeline.lanes[0].calls.at(0)).kind == "all_reduce");
}

TEST_CASE("a timeline that leaves lanes out keeps those at fault") {
  std::vector<std::string> steps;
  steps.reserve(400);
  for (int rank = 0; rank < 400; ++rank) {
    steps.push_back(
        fmt::format(R"({{"op": "{}", {}: "a", "when": {{"ranks": [{}]}}, "args": {{"mesh_dim": "x", "shift": 1{}}}}})",
                    rank % 2 == 0 ? "send" : "recv", rank % 2 == 0 ? R"("in")" : R"("out")", rank,
                    rank % 2 == 0 ? ""
                    : rank == 399 ? R"(, "shape": [3])"
                                  : R"(, "shape": [2])"));
  }
  const Timeline timeline = timeline_of(400, fmt::to_string(fmt::join(steps, ",")));
  CHECK(timeline.lanes.size() + timeline.lanes_left_out == 400);
  CHECK(timeline.lanes_left_out > 0);
  CHECK(timeline.lanes.back().ranks == std::vector{399});
  CHECK(timeline.lanes.back().mark == "mismatch");
}

TEST_CASE("memory with pictures is that of a run with shapes only") {
  const std::string scenario = R"j({"mesh": {"shape": [2]},
      "tensors": {"x": {"shape": [5, 4], "placements": "S(0)"}, "w": {"shape": [4, 4], "requires_grad": true}},
      "steps": [{"op": "mm", "in": ["x", "w"], "out": "y"}, {"op": "sum", "in": "y", "out": "loss"},
                {"op": "backward", "in": "loss"}]})j";
  const std::vector<RankMemory> drawn = run_text(scenario, {.pictures = true}).memory;
  const std::vector<RankMemory> counted = run_text(scenario, {.shapes_only = true}).memory;
  REQUIRE(drawn.size() == 2);
  CHECK(std::ranges::equal(drawn, counted, {}, &RankMemory::peak_bytes, &RankMemory::peak_bytes));
}

}  // namespace
}  // namespace shardsim::internal
