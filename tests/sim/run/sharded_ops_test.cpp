// What ops communicate where they work along a sharded dimension, and what they refuse of data.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

std::string floats_placed(std::string_view shape, std::string_view placement = "R") {
  return fmt::format(R"({{"shape": [{}], "placements": "{}", "requires_grad": true}})", shape, placement);
}

std::string integers_placed(std::string_view data, std::string_view placement = "R", std::string_view dtype = "int64") {
  return fmt::format(R"({{"shape": [{}], "dtype": "{}", "placements": "{}", "data": [{}]}})",
                     std::ranges::count(data, ',') + 1, dtype, placement, data);
}

struct ShardedCall {
  std::string op;
  std::vector<std::string> operands;
  std::string args;
  std::string placement;
  int all_reduces = 0;
};

/// On four ranks, so that a size of 5 leaves one with nothing.
std::string scenario_calling(const ShardedCall& call, std::string_view expect, std::string_view later_steps = "") {
  std::vector<std::string> names;
  std::vector<std::string> tensors;
  for (const std::string& operand : call.operands) {
    names.push_back(fmt::format(R"("x{}")", names.size()));
    tensors.push_back(fmt::format("{}: {}", names.back(), operand));
  }
  return fmt::format(R"({{"mesh": {{"shape": [4]}}, "tensors": {{{}}},
    "steps": [{{"op": "{}", "in": [{}], "args": {{{}}}, "out": "y"{}}}{}]}})",
                     fmt::join(tensors, ", "), call.op, fmt::join(names, ", "), call.args, expect, later_steps);
}

std::vector<ShardedCall> calls_along_shards() {
  const auto x = floats_placed;
  const std::string rows = integers_placed("4, 0, -1");
  const std::string places = integers_placed("4, 0, 4");
  const std::string offs = integers_placed("2, 2, 3, 6, 7", "R", "int32");
  const std::string loss_of = x("5, 2", "S(0)");
  return {{"repeat", {x("8, 2", "S(0)")}, R"("repeats": [3, 1])", "_S(0, 3)"},
          {"repeat_interleave", {x("8, 2", "S(0)")}, R"("repeats": 3, "dim": 0)", "S(0)"},
          {"repeat_interleave", {x("3, 2", "S(0)"), places}, R"("dim": 0, "output_size": 8)", "P(masked)"},
          {"index", {x("5, 20", "S(0)"), rows}, "", "P(masked)"},
          {"index", {x("5, 5", "S(1)"), rows, rows}, "", "P(masked)"},
          {"index_put", {x("5, 20", "S(0)"), rows, x("3, 20", "R")}, "", "S(0)"},
          {"index_put", {x("5, 5", "S(1)"), rows, rows, x("3", "R")}, R"("accumulate": true)", "S(1)"},
          {"index_put",
           {x("5, 2", "R"), integers_placed("4, 0, 4", "S(0)"), x("3, 2", "S(0)")},
           R"("accumulate": true)",
           "P(sum)"},
          {"index_copy", {x("2, 5", "S(1)"), places, x("2, 3", "R")}, R"("dim": 1)", "S(1)"},
          {"scatter", {x("5", "S(0)"), places}, R"("dim": 0, "value": 2)", "S(0)"},
          {"scatter_reduce", {x("5", "S(0)"), places, x("3", "R")}, R"("dim": 0, "reduce": "amax")", "S(0)"},
          {"scatter_reduce", {x("5", "S(0)"), places, x("3", "R")}, R"("dim": 0, "reduce": "prod")", "S(0)"},
          {"scatter_reduce",
           {x("5", "R"), integers_placed("4, 0, 4", "S(0)"), x("3", "S(0)")},
           R"("dim": 0, "reduce": "sum")",
           "P(sum)"},
          {"one_hot", {integers_placed("4, 0, 4", "S(0)")}, R"("num_classes": 5)", "S(0)"},
          {"bincount", {integers_placed("4, 0, 4", "S(0)")}, R"("minlength": 5)", "P(sum)"},
          {"histc", {x("5, 2", "S(0)")}, R"("bins": 3, "min": -1, "max": 1)", "P(sum)"},
          {"histc", {x("5, 2", "S(0)")}, R"("bins": 3)", "P(sum)", 2},
          {"grouped_mm", {x("7, 5", "S(0)"), x("5, 5, 6", "R"), offs}, "", "S(0)"},
          {"grouped_mm", {x("7, 5", "R"), x("5, 5, 6", "S(0)"), offs}, "", "P(sum)"},
          {"grouped_mm", {x("7, 5", "S(1)"), x("5, 5, 6", "S(1)"), offs}, "", "P(sum)"},
          {"grouped_mm", {x("7, 5", "R"), x("5, 5, 6", "S(2)"), offs}, "", "S(1)"},
          {"grouped_mm", {x("2, 7", "S(1)"), x("7, 3", "S(0)"), offs}, "", "P(sum)"},
          {"einsum", {x("2, 5", "S(1)"), x("3, 5", "S(1)")}, R"("equation": "...d,kd")", "P(sum)"},
          {"baddbmm", {x("3", "R"), x("2, 2, 5", "S(2)"), x("2, 5, 3", "S(1)")}, "", "P(sum)"},
          {"conv1d", {x("2, 5, 4", "S(1)"), x("3, 5, 2", "S(1)"), x("3", "R")}, "", "P(sum)"},
          {"conv1d", {x("2, 5, 4", "S(1)"), x("5, 1, 2", "S(0)"), x("5", "S(0)")}, R"("groups": 5)", "S(1)"},
          {"conv2d", {x("2, 3, 3", "R"), x("5, 2, 2, 2", "S(0)"), x("5", "S(0)")}, "", "S(0)"},
          {"conv2d", {x("1, 8, 3, 3", "S(1)"), x("12, 2, 2, 2", "S(0)")}, R"("groups": 4)", "S(1)"},
          {"max_pool2d", {x("2, 5, 4, 4", "S(1)")}, R"("kernel_size": 2)", "S(1)"},
          {"avg_pool2d", {x("5, 4, 4", "S(0)")}, R"("kernel_size": 2)", "S(0)"},
          {"batch_norm", {x("5, 3, 2", "S(0)"), x("3", "R"), x("3", "R")}, "", "S(0)", 2},
          {"batch_norm", {x("4, 5", "S(1)"), x("5", "S(0)")}, "", "S(1)"},
          {"group_norm", {x("2, 6, 3", "S(1)"), x("6", "S(0)")}, R"("num_groups": 2)", "S(1)", 2},
          {"group_norm", {x("2, 6, 5", "S(2)"), x("6", "R")}, R"("num_groups": 3)", "S(2)", 2},
          {"smooth_l1_loss", {loss_of, loss_of}, "", "P(sum)"},
          {"kl_div", {loss_of, loss_of}, R"("reduction": "batchmean", "log_target": true)", "P(sum)"},
          {"binary_cross_entropy_with_logits", {x("8, 2", "S(0)"), x("8, 2", "S(0)")}, "", "P(avg)"},
          {"binary_cross_entropy_with_logits", {loss_of, loss_of, x("2", "R")}, R"("weight": 1)", "P(sum)"}};
}

}  // namespace

TEST_CASE("Ops gather nothing along a sharded dimension, and their gradients are right", "[program][ops]") {
  for (const ShardedCall& call : calls_along_shards()) {
    const std::string counts = call.all_reduces > 0 ? fmt::format(R"("all_reduce": {})", call.all_reduces) : "";
    const bool only_counts = call.op == "one_hot" || call.op == "bincount" || call.op == "histc";
    const std::string json = scenario_calling(
        call, fmt::format(R"(, "expect": {{"placements": "{}", "collectives": {{{}}}}})", call.placement, counts),
        only_counts ? "" : R"(, {"op": "sin", "in": "y", "out": "z"}, {"op": "sum", "in": "z", "out": "loss"},
                           {"op": "backward", "in": "loss"})");
    INFO(json);
    CHECK(first_failure(run_text(json)) == "none");
    CHECK(first_failure(run_text(R"({"shapes_only": true, )" + json.substr(1))) == "none");
  }
}

TEST_CASE("A size that would depend on data is refused with what to give instead", "[program][ops]") {
  const std::string classes = integers_placed("4, 0, 4", "S(0)");
  const std::string mask = integers_placed("true, false, true", "R", "bool");
  const std::string x = floats_placed("3", "S(0)");
  const std::vector<std::pair<ShardedCall, std::string>> refused{
      {{"bincount", {classes}}, R"(needs a "minlength" above every value)"},
      {{"bincount", {classes}, R"("minlength": 4)"}, R"(below "minlength": index 4)"},
      {{"one_hot", {classes}}, R"(needs a positive "num_classes")"},
      {{"repeat_interleave", {x, classes}}, R"(needs "output_size")"},
      {{"repeat_interleave", {x, classes}, R"("output_size": 9)"}, "do not add up"},
      {{"index", {x, mask}}, "use where or masked_fill"},
      {{"index_put", {x, mask, floats_placed("2")}}, "depends on its data"},
      {{"index", {x, integers_placed("-4")}}, "index -4 is out of range for a dimension of size 3"}};
  for (const auto& [call, cause] : refused) {
    CHECK_THROWS_WITH(run_text(scenario_calling(call, "")), mentions(cause) && mentions("test.json:2"));
  }
}

TEST_CASE("A scatter of many elements takes no square of their number", "[program][ops]") {
  const std::string x = floats_placed("100000", "S(0)");
  const std::string index = R"({"shape": [100000], "dtype": "int64", "range": [0, 1000]})";
  const ShardedCall call{"scatter_reduce", {x, index, floats_placed("100000")}, R"("dim": 0, "reduce": "amin")"};
  CHECK(first_failure(run_text(scenario_calling(call, ""))) == "none");
}

}  // namespace shardsim::internal
