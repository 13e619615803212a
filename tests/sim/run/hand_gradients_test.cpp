#include "tests/support/catch.hpp"
#include "tests/support/short_steps.hpp"

namespace shardsim::internal {
namespace {

/// On two ranks, `x` is [1, 2] and [3, 4], and the leaf `w` is [5, 6]. `own` is the sum of x * w * w.
std::string by_hand(const std::string& steps, std::string_view more = "") {
  return first_finding(run_on_line(
      2, "'X': {'shape': [4], 'placements': 'S(0)', 'data': [1, 2, 3, 4]}, 'W': {'shape': [2], 'data': [5, 6]}",
      R"({'op': 'to_local', 'in': 'X', 'out': 'x'}, {'op': 'leaf', 'in': 'W', 'out': 'w'},
         {'op': 'square', 'in': 'w', 'out': 'ww'}, {'op': 'mul', 'in': ['x', 'ww'], 'out': 'y'},
         {'op': 'sum', 'in': 'y', 'out': 'own'}, )" +
          steps,
      {}, more));
}

std::string expecting_w_grad(std::string_view shards) {
  return fmt::format("{{'op': 'check', 'in': 'w.grad', 'expect': {{'shards': {}}}}}", shards);
}

const std::string own_backward = "{'op': 'backward', 'in': 'own'}, ";
const std::string adding_backward = "{'op': 'backward', 'in': 'own', 'args': {'accumulate': true}}, ";
const std::string summed_loss = "{'op': 'from_local', 'in': 'own', 'out': 'loss', 'args': {'placements': 'P(sum)'}}, ";
const std::string is_gradient = "'expect': {'gradient': {'of': 'loss', 'by': 'W'}}}";

TEST_CASE("each rank's backward stops at its leaves", "[hand]") {
  CHECK(by_hand(own_backward + expecting_w_grad("[[10, 24], [30, 48]]")) == "clean");
  CHECK(by_hand(own_backward + own_backward + expecting_w_grad("[[10, 24], [30, 48]]")) == "clean");
  CHECK(by_hand(adding_backward + adding_backward + expecting_w_grad("[[20, 48], [60, 96]]")) == "clean");
  CHECK(by_hand("{'op': 'backward', 'in': 'own', 'when': {'ranks': 1}}, " + adding_backward +
                expecting_w_grad("[[10, 24], [60, 96]]")) == "clean");
  CHECK(by_hand(own_backward + "{'op': 'backward', 'in': ['y', 'x']}, " + expecting_w_grad("[[10, 48], [90, 192]]")) ==
        "clean");
  CHECK(by_hand(summed_loss + "{'op': 'backward', 'in': 'loss'}, " + expecting_w_grad("[[10, 24], [30, 48]]")) ==
        "clean");
}

TEST_CASE("a gradient that is zeroed by hand is judged with what is added to it", "[hand]") {
  CHECK(by_hand(own_backward + "{'op': 'zeros_like', 'in': 'w.grad', 'out': 'w.grad'}, " + adding_backward +
                expecting_w_grad("[[10, 24], [30, 48]]")) == "clean");
}

TEST_CASE("a new leaf starts with no gradient, and takes the name from the old one", "[hand]") {
  const std::string again = "{'op': 'leaf', 'in': 'w', 'out': 'w'}, {'op': 'sum', 'in': 'w', 'out': 'plain'}, ";
  CHECK(by_hand(own_backward + again + "{'op': 'backward', 'in': 'plain', 'args': {'accumulate': true}}, " +
                adding_backward + expecting_w_grad("[[1, 1], [1, 1]]")) == "clean");
  CHECK_THROWS_WITH(by_hand(own_backward + again + expecting_w_grad("[[0, 0], [0, 0]]")), mentions("unknown tensor"));
}

TEST_CASE("an expected gradient is the true one", "[hand]") {
  const std::string start = own_backward + summed_loss;
  CHECK(by_hand(start + "{'op': 'all_reduce', 'in': 'w.grad', 'out': 'g', " + is_gradient) == "clean");
  CHECK_THAT(by_hand(start + "{'op': 'check', 'in': 'w.grad', " + is_gradient),
             mentions("gradient_mismatch at w.grad: this is not the gradient of loss by W: element [0] is 10"));
  const auto placed = [&](const std::string& placements) {
    return by_hand(start + "{'op': 'from_local', 'in': 'w.grad', 'out': 'G', 'args': {'placements': '" + placements +
                   "'}, " + is_gradient);
  };
  CHECK(placed("P(sum)") == "clean");
  CHECK_THAT(placed("P(avg)"), mentions("gradient_mismatch at G"));
  CHECK_THAT(placed("S(0)"), mentions("its shape is [4], and that of W is [2]"));
  // It needs no backward, so a gradient that is derived on paper can be judged too.
  CHECK(by_hand(summed_loss +
                R"({'op': 'mul', 'in': ['x', 'w'], 'out': 'g'}, {'op': 'add', 'in': ['g', 'g'], 'out': 'g'},
                                 {'op': 'all_reduce', 'in': 'g', 'out': 'g', )" +
                is_gradient) == "clean");
}

TEST_CASE("a fault below float32's usual tolerance fails, unless a tolerance is stated", "[hand]") {
  const std::string steps = own_backward + summed_loss + R"({'op': 'all_reduce', 'in': 'w.grad', 'out': 'g'},
      {'op': 'mul', 'in': 'g', 'out': 'g', 'args': {'other': 1.000001}, )" +
                            is_gradient;
  CHECK_THAT(by_hand(steps), mentions("gradient_mismatch at g"));
  CHECK(by_hand(steps, "'tolerance': {'rtol': 1e-4},") == "clean");
}

TEST_CASE("a per-rank gradient may be the rank's shard", "[hand]") {
  const auto of_shards = [](const std::string& change) {
    return first_finding(run_on_line(
        3, "'W': {'shape': [5, 2], 'placements': 'S(0)'}",
        R"({'op': 'leaf', 'in': 'W', 'out': 'w'}, {'op': 'square', 'in': 'w', 'out': 'y'}, {'op': 'sum', 'in': 'y', 'out': 'own'}, )" +
            own_backward + summed_loss + change + "{'op': 'check', 'in': 'w.grad', " + is_gradient));
  };
  CHECK(of_shards("") == "clean");
  CHECK_THAT(of_shards("{'op': 'neg', 'in': 'w.grad', 'out': 'w.grad', 'when': {'ranks': 2}}, "),
             mentions("on rank 2"));
}

TEST_CASE("the copies of a derived mesh may be tied", "[hand]") {
  const auto reduced_by = [](const std::string& reduction) {
    return first_finding(
        run_on_line(4,
                    "'X': {'shape': [4, 6], 'mesh': 'grid', 'placements': 'S(0), S(1)'}, 'W': {'shape': [6], 'mesh': "
                    "'row', 'placements': 'S(0)'}",
                    R"json({'op': 'to_local', 'in': 'X', 'out': 'x'}, {'op': 'leaf', 'in': 'W', 'out': 'w'},
        {'op': 'mul', 'in': ['x', 'w'], 'out': 'y'}, {'op': 'sum', 'in': 'y', 'out': 'own'}, {'op': 'backward', 'in': 'own'},
        {'op': 'from_local', 'in': 'own', 'out': 'loss', 'args': {'placements': 'P(sum)'}},
        {'op': 'all_reduce', 'in': 'w.grad', 'out': 'g', 'args': {'mesh_dim': 'dp', 'reduce_op': ')json" +
                        reduction + "'}, " + is_gradient,
                    {},
                    "'meshes': {'grid': {'unflatten': 'p', 'shape': [2, 2], 'names': ['dp', 'tp']}, 'row': {'from': "
                    "'grid', 'slice': 'tp'}},"));
  };
  CHECK(reduced_by("sum") == "clean");
  CHECK_THAT(reduced_by("avg"), mentions("gradient_mismatch at g"));
}

TEST_CASE("a reduction over the wrong copies is no clean pass", "[hand]") {
  const auto finding = [](std::string_view weight_mesh, std::string_view loss_mesh, std::string_view loss,
                          std::string_view dims) {
    return first_finding(run_on_line(
        4,
        fmt::format(
            "'X': {{'shape': [4, 6], 'mesh': 'grid', 'placements': 'S(0), R, R'}}, 'W': {{'shape': [6], 'mesh': '{}'}}",
            weight_mesh),
        fmt::format(R"({{'op': 'to_local', 'in': 'X', 'out': 'x'}}, {{'op': 'leaf', 'in': 'W', 'out': 'w'}},
        {{'op': 'mul', 'in': ['x', 'w'], 'out': 'y'}}, {{'op': 'sum', 'in': 'y', 'out': 'own'}}, {{'op': 'backward', 'in': 'own'}},
        {{'op': 'from_local', 'in': 'own', 'out': 'loss', 'args': {{'mesh': '{}', 'placements': '{}'}}}},
        {{'op': 'all_reduce', 'in': 'w.grad', 'out': 'g', 'args': {{'mesh_dim': {}}}, {})",
                    loss_mesh, loss, dims, is_gradient),
        {},
        R"('meshes': {'grid': {'unflatten': 'p', 'shape': [2, 2, 1], 'names': ['dp', 'tp', 'alone']}, 'row': {'from': 'grid', 'slice': 'tp'},
                     'column': {'from': 'grid', 'slice': 'dp'}},)"));
  };
  CHECK(finding("grid", "column", "P(sum)", "'dp'") == "clean");
  CHECK_THAT(finding("grid", "column", "P(sum)", "['dp', 'tp']"), mentions("gradient_mismatch at g"));
  CHECK(finding("row", "column", "P(sum)", "'dp'") == "clean");
  CHECK(finding("row", "grid", "P(sum), R, R", "'dp'") == "clean");
  CHECK_THAT(finding("row", "grid", "P(sum), R, R", "'alone'"),
             mentions("weak_check g: this is the gradient of each copy"));
}

TEST_CASE("gradients that nothing judges are a weak check", "[hand]") {
  CHECK_THAT(by_hand("{'op': 'backward', 'in': 'own'}"),
             mentions("weak_check own: the gradients that this backward leaves"));
}

TEST_CASE("a loss that one rank would not give is a weak check, even if its gradient is right", "[hand]") {
  const auto with_rows = [](int rows) {
    return first_finding(
        run_on_line(2, fmt::format("'X': {{'shape': [{}, 2], 'placements': 'S(0)'}}, 'W': {{'shape': [2]}}", rows),
                    R"json({'op': 'to_local', 'in': 'X', 'out': 'x'}, {'op': 'leaf', 'in': 'W', 'out': 'w'},
        {'op': 'mul', 'in': ['x', 'w'], 'out': 'y'}, {'op': 'mean', 'in': 'y', 'out': 'own'}, {'op': 'backward', 'in': 'own'},
        {'op': 'from_local', 'in': 'own', 'out': 'loss', 'args': {'placements': 'P(avg)'}},
        {'op': 'all_reduce', 'in': 'w.grad', 'out': 'g', 'args': {'reduce_op': 'avg'}, )json" +
                        is_gradient));
  };
  CHECK(with_rows(4) == "clean");
  CHECK_THAT(with_rows(3), mentions("weak_check loss"));
}

TEST_CASE("the next iteration's gradient does not vouch for an update", "[hand]") {
  const std::string steps =
      own_backward + summed_loss + "{'op': 'all_reduce', 'in': 'w.grad', 'out': 'g', " + is_gradient +
      R"(, {'op': 'neg', 'in': 'g', 'out': 'g', 'when': {'ranks': [0, 1]}}, {'op': 'from_local', 'in': 'g', 'out': 'W'})";
  CHECK_THAT(by_hand(steps, "'iterations': 2,"),
             mentions("weak_check W: this result of per-rank code is compared with nothing"));
}

TEST_CASE("a gradient through each rank's own dropout needs no twin", "[hand]") {
  CHECK(by_hand(R"({'op': 'dropout', 'in': 'own', 'out': 'own', 'args': {'p': 0.01}}, )" + own_backward + summed_loss +
                "{'op': 'all_reduce', 'in': 'w.grad', 'out': 'g', " + is_gradient) == "clean");
}

TEST_CASE("a gradient that underflows is a weak check", "[hand]") {
  const auto scaled_by = [](double scale) {
    return by_hand(own_backward + summed_loss +
                   fmt::format(R"({{'op': 'mul', 'in': 'w.grad', 'out': 'g', 'args': {{'other': {0}}}}},
        {{'op': 'to', 'in': 'g', 'out': 'g', 'args': {{'dtype': 'float16'}}}}, {{'op': 'to', 'in': 'g', 'out': 'g', 'args': {{'dtype': 'float32'}}}},
        {{'op': 'div', 'in': 'g', 'out': 'g', 'args': {{'other': {0}}}}}, {{'op': 'all_reduce', 'in': 'g', 'out': 'g', )",
                               scale) +
                   is_gradient);
  };
  CHECK(scaled_by(0.01) == "clean");
  CHECK_THAT(scaled_by(1e-10), mentions("weak_check g") && mentions("underflowed to 0"));
}

TEST_CASE("a backward that drops a received value's gradient is a weak check", "[hand]") {
  const std::string send = "{'op': 'send', 'in': 'y', 'args': {'dst': 1}, 'when': {'ranks': 0}}, ";
  const auto second_stage = [](const std::string& cut) {
    return "{'when': {'ranks': 1}, 'steps': [{'op': 'recv', 'out': 'r', 'args': {'src': 0, 'shape': [2]}}, {'op': '" +
           cut +
           R"(', 'in': 'r', 'out': 'r'}, {'op': 'mul', 'in': ['r', 'w'], 'out': 'z'}, {'op': 'backward', 'in': ['z', 'x']}]}, )";
  };
  const std::string end =
      "{'op': 'backward', 'in': 'own', 'when': {'ranks': 0}}, " + expecting_w_grad("[[10, 24], [75, 288]]");
  CHECK_THAT(by_hand(send + second_stage("clone") + end), mentions("drops the gradient of r, as its sender, rank 0"));
  CHECK_THAT(by_hand(second_stage("clone") + send + end), mentions("drops the gradient of y, as its sender, rank 0"));
  CHECK(by_hand(send + second_stage("leaf") + end) == "clean");
  CHECK(by_hand(send + second_stage("detach") + end) == "clean");
}

TEST_CASE("a backward passes only its own micro-batch's messages, though receives are written first", "[hand]") {
  const auto run = [](std::string_view cut, std::string_view checks) {
    return run_on_line(3, "'W': {'shape': [1], 'data': [2]}",
                       fmt::format(R"(
        {{'op': 'leaf', 'in': 'W', 'out': 'w'}},
        {{'repeat': 2, 'steps': [
          {{'op': 'ones_like', 'in': 'w', 'out': 'x{{i}}', 'when': {{'ranks': 0}}}},
          {{'op': 'recv', 'out': 'x{{i}}', 'args': {{'shift': 1, 'shape': [1]}}, 'when': {{'ranks': [1, 2]}}}},
          {{'op': '{}', 'in': 'x{{i}}', 'out': 'x{{i}}'}}, {{'op': 'mul', 'in': ['x{{i}}', 'w'], 'out': 'y{{i}}'}},
          {{'op': 'send', 'in': 'y{{i}}', 'args': {{'shift': 1}}, 'when': {{'ranks': [0, 1]}}}}]}},
        {{'repeat': 2, 'steps': {{'op': 'backward', 'in': 'y{{i}}'}}}}, {})",
                                   cut, checks));
  };
  const ScenarioResult with_leaves =
      run("leaf", "{'repeat': 2, 'steps': {'op': 'check', 'in': 'x{i}.grad', 'expect': {'shards': [[2], [2], [2]]}}}");
  CHECK(first_finding(with_leaves) == "clean");
  CHECK(calls_named(with_leaves, "send") == 2);

  // The ranks' outputs are 2, 4 and 8, and the gradients that come back to the first two are 6 and 2.
  const ScenarioResult joined = run("clone", expecting_w_grad("[[7], [6], [4]]"));
  CHECK(first_finding(joined) == "clean");
  CHECK(calls_named(joined, "send") == 4);
}

TEST_CASE("a placed backward takes a gradient, and accumulates", "[hand]") {
  CHECK(
      first_finding(run_on_line(
          2, R"json('W': {'shape': [3], 'placements': 'S(0)', 'data': [1, 2, 3], 'requires_grad': true},
      'G': {'shape': [3], 'placements': 'P(sum)', 'dtype': 'float64', 'data': [1, 10, 100]})json",
          R"({'op': 'square', 'in': 'W', 'out': 'y'}, {'repeat': 2, 'steps': {'op': 'backward', 'in': ['y', 'G'], 'args': {'accumulate': true}}},
      {'op': 'check', 'in': 'W.grad', 'expect': {'data': [4, 80, 1200]}})")) == "clean");
}

TEST_CASE("a bad backward, leaf or expected gradient is refused", "[hand]") {
  const auto [steps, cause] = GENERATE(table<std::string, std::string>(
      {{"{'op': 'backward', 'in': 'y'}", "needs a scalar, and y has shape [2]"},
       {"{'op': 'backward', 'in': ['y', 'own']}", "y has shape [2], but its gradient own has shape []"},
       {"{'op': 'backward', 'in': ['y', 'W']}", "must both be per-rank"},
       {"{'op': 'backward', 'in': ['x', 'x']}", "x depends on no tensor"},
       {"{'op': 'coordinate', 'out': 'c'}, {'op': 'leaf', 'in': 'c', 'out': 'c'}", "only a floating tensor"},
       {"{'op': 'check', 'in': 'w', 'expect': {'gradient': {'of': 'own', 'by': 'W'}}}", "own is a per-rank tensor"},
       {"{'op': 'check', 'in': 'w', 'expect': {'gradient': {'of': 'X', 'by': 'W'}}}", "is of a scalar"},
       {"{'op': 'check', 'in': 'w', 'expect': {'gradient': {'of': 'X', 'by': 'w'}}}", R"(and "w" is none)"},
       {"{'op': 'check', 'in': 'w', 'expect': {'gradient': {'of': 'X'}}}", R"("by" is missing)"},
       {"{'op': 'detach', 'in': 'own', 'out': 'own'}, " + summed_loss + "{'op': 'check', 'in': 'w', " + is_gradient,
        "none passes a detach"},
       {"{'recompute': true, 'steps': {'op': 'backward', 'in': 'own'}}", "cannot be in a block that is recomputed"}}));
  CHECK_THROWS_WITH(by_hand(steps), mentions("test.json:") && mentions(cause));
}

}  // namespace
}  // namespace shardsim::internal
