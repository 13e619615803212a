#include <shardsim/shardsim.hpp>
#include <thread>

#include "tests/support/catch.hpp"

namespace shardsim {
namespace {

using Numbers = std::vector<double>;

Simulator two_ranks() { return Simulator({.mesh_shape = {2}, .mesh_names = {"tp"}}); }

Kernel cube(std::vector<std::string> rules) {
  const auto forward = [](std::vector<Array> inputs) {
    for (double& value : inputs[0].values) value = value * value * value;
    return inputs;
  };
  const auto gradient = [](const std::vector<Array>& inputs, std::vector<Array> grads) {
    for (size_t i = 0; i < grads[0].values.size(); ++i)
      grads[0].values[i] *= 3 * inputs[0].values[i] * inputs[0].values[i];
    return grads;
  };
  return {"cube", 1, forward, std::move(rules), gradient};
}

TEST_CASE("a kernel whose terms cancel is allowed their rounding, and no more") {
  const auto total = [](double lost) {
    const auto forward = [lost](std::vector<Array> inputs) {
      float sum = 0;
      for (const double value : inputs[0].values) sum += static_cast<float>(value);
      inputs[0].shape = {};
      inputs[0].values = {sum - lost};
      return inputs;
    };
    Simulator sim = two_ranks();
    sim.register_kernel({"total", 1, forward, {"S(0) -> P(sum)"}});
    sim.call("total", {sim.tensor({.shape = {6}, .placements = "S(0)", .data = {1000, -1000, 0.1, 0.1, 1000, -1000}})});
  };
  CHECK_NOTHROW(total(0));
  CHECK_THROWS_AS(total(0.1), CheckFailed);
}

TEST_CASE("replicas that differ a little are a weak check, as the library cannot run them again") {
  Simulator sim = two_ranks();
  const Tensor own = sim.call("to_local", {sim.tensor({.shape = {2}, .placements = "S(0)", .data = {1, 1.0000001}})});
  sim.from_local(own, "R");
  const std::vector<std::string> warnings = sim.finish();
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], mentions("weak_check") && mentions("1.0000001"));
}

TEST_CASE("the library runs placed and per-rank steps") {
  Simulator sim = two_ranks();
  const Tensor x = sim.tensor({.shape = {3}, .placements = "S(0)", .data = {1, 2, 4}});
  CHECK(x.shard(1).values == Numbers{4});
  const Tensor total = sim.call("sum", {x}, {{"dim", {0}}});
  CHECK(total.placements() == "[P(sum)]");
  const Tensor reduced = sim.call("all_reduce", {sim.call("to_local", {total})}, {{"mesh_dim", "tp"}});
  CHECK_FALSE(reduced.is_placed());
  CHECK(sim.from_local(reduced, "R").whole().values == Numbers{7});
  CHECK(sim.call("redistribute", {x}, {{"placements", "R"}}).shard(1).values == Numbers{1, 2, 4});
  CHECK(sim.finish().empty());
}

TEST_CASE("the library goes on after bad input and after a failed check") {
  Simulator sim = two_ranks();
  const Tensor x = sim.tensor({.shape = {2}, .placements = "S(0)", .data = {1, 2}});
  CHECK_THROWS_AS(sim.call("mm", {x, x}), InputError);
  CHECK_THROWS_AS(x.shard(2), InputError);
  CHECK_THROWS_AS(two_ranks().call("neg", {x}), InputError);
  CHECK_THROWS_WITH(sim.tensor({.shape = {1'000'000, 1'000'000}}), mentions("memory"));
  CHECK_THROWS_AS(sim.from_local(sim.call("to_local", {x}), "R"), CheckFailed);
  CHECK(sim.call("neg", {x}).whole().values == Numbers{-1, -2});
}

TEST_CASE("a kernel takes as many operands as it says") {
  const auto product = [](std::vector<Array> inputs) {
    for (size_t i = 0; i < inputs[0].values.size(); ++i) inputs[0].values[i] *= inputs[1].values[i];
    return std::vector{inputs[0]};
  };
  Simulator sim = two_ranks();
  sim.register_kernel({"product", 2, product, {"S(0), S(0) -> S(0)"}});
  const Tensor x = sim.tensor({.shape = {3}, .placements = "S(0)", .data = {1, 2, 3}});
  CHECK(sim.call("product", {x, x}).whole().values == Numbers{1, 4, 9});
  CHECK_THROWS(sim.call("product", {x}));
}

TEST_CASE("a user's kernel is propagated, differentiated and checked") {
  Simulator sim = two_ranks();
  sim.register_kernel(cube({"S(0) -> S(0)", "P(sum) -> P(sum)"}));
  const Tensor x = sim.tensor({.shape = {4}, .placements = "S(0)", .data = {1, 2, 3, 4}, .requires_grad = true});
  const Tensor y = sim.call("cube", {x});
  CHECK(y.placements() == "[S(0)]");
  CHECK(sim.backward(sim.call("sum", {y}), {x})[0].whole().values == Numbers{3, 12, 27, 48});
  CHECK_THROWS_AS(sim.call("cube", {sim.tensor({.shape = {4}, .placements = "P(sum)"})}), CheckFailed);

  const std::vector<RuleVerdict> verdicts = sim.check_rules("cube", {"n"}, {"P(max) -> P(max)", "P(sum) -> P(sum)"});
  CHECK(verdicts[0].verdict == "always");
  CHECK(verdicts[1].verdict == "invalid");
  CHECK_THAT(verdicts[1].explanation, mentions("rank 1"));
}

TEST_CASE("ranks that take their own steps meet, or are found waiting") {
  Simulator sim = two_ranks();
  const Tensor own = sim.call("coordinate", {});
  std::vector<Tensor> sums;
  sim.on_ranks({1}, [&] { sums.push_back(sim.call("all_reduce", {own})); });
  CHECK_THROWS_WITH(sums[0].shard(1), mentions("still waiting"));
  sim.on_ranks({0}, [&] { sums.push_back(sim.call("all_reduce", {own})); });
  CHECK(sums[0].shard(1).values == Numbers{1});
  sim.on_ranks({0}, [&] { sim.step("barrier", {}); });
  CHECK_THROWS_AS(sim.finish(), CheckFailed);
}

TEST_CASE("a simulator made on one thread works on another") {
  std::vector<Simulator> simulators{two_ranks(), two_ranks()};
  std::vector<Numbers> results(2);
  {
    std::vector<std::jthread> threads;
    threads.reserve(2);
    for (size_t i = 0; i < 2; ++i) {
      threads.emplace_back([&, i] {
        const Tensor x = simulators[i].tensor({.shape = {3}, .placements = "S(0)", .data = {1, 2, 3}});
        results[i] = simulators[i].call("sum", {x}).whole().values;
      });
    }
  }
  CHECK(results == std::vector<Numbers>{{6}, {6}});
}

TEST_CASE("the library runs a scenario's text") {
  const std::string start = R"json({"rules": [{"op": "relu", "inputs": [["n"]], "claims": [)json";
  CHECK(run_scenario(start + R"json("S(0) -> S(0)"]}]})json").passed);
  CHECK_THAT(run_scenario(start + R"json("P(sum) -> P(sum)"]}]})json").json, mentions("invalid_rule"));
  CHECK_THROWS_AS(run_scenario(start), InputError);
}

}  // namespace
}  // namespace shardsim
