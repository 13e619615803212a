// Telling rounding from faults: the tracker's errors, and the runs in float64.
#include <fmt/format.h>

#include "core/base/random.hpp"
#include "core/ops/registry.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "sim/judges/values/tracking/tracker.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scenario.hpp"

namespace shardsim::internal {
namespace {

Tensor normal_tensor(const Dims& shape, DType dtype, uint64_t seed, double scale = 1) {
  Random random(seed);
  std::vector<Scalar> values(product(shape));
  for (Scalar& value : values) value = scale * random.normal();
  return Tensor::of(shape, dtype, values);
}

Tensor call_builtin(std::string_view op, const Tensors& inputs, const Args& args = {}) {
  return builtin(op).forward(inputs, builtin(op).bind(args, static_cast<int>(inputs.size())))[0];
}

/// The most that any element of `rounded` is off by, as a share of its error. A NaN, as of 0 / 0, does not count.
double largest_share_of_errors(const Tensor& rounded, const Tensor& exact, const Tensor& errors) {
  double largest = 0;
  for (int64_t i = 0; i < exact.numel(); ++i) {
    largest = std::max(largest, std::abs(rounded.at(i).real() - exact.at(i).real()) / errors.at(i).real());
  }
  return largest;
}

/// "none" only for a pass with no warning.
std::string strict_outcome(const std::string& json, RunSettings settings = {}) {
  const ScenarioResult result = run_text(json, settings);
  return result.passed() && !result.warnings.empty() ? "warning: " + result.warnings[0].message : first_failure(result);
}

/// A product over 4 ranks by hand, then `more` steps that make `y` of the reduced `p`, and `ref` of the placed `P`.
std::string by_hand(std::string_view dtype, std::string_view reduce_op, std::string_view more, int rows = 8) {
  return fmt::format(R"json({{"mesh": {{"shape": [4]}},
    "tensors": {{"X": {{"shape": [{3}, 1024], "dtype": "{0}", "placements": "S(1)"}},
                "W": {{"shape": [1024, 16], "dtype": "{0}", "placements": "S(0)"}}}},
    "steps": [{{"op": "mm", "in": ["X", "W"], "out": "P", "rule": "R, R -> R"}},
              {{"op": "to_local", "in": "X", "out": "x"}}, {{"op": "to_local", "in": "W", "out": "w"}},
              {{"op": "mm", "in": ["x", "w"], "out": "p"}},
              {{"op": "all_reduce", "in": "p", "out": "p", "args": {{"reduce_op": "{1}"}}}},
              {2},
              {{"op": "from_local", "in": "y", "out": "y", "expect": {{"equals": "ref"}}}}]}})json",
                     dtype, reduce_op, more, rows);
}

std::string on_both_sides(std::string_view op, std::string_view args) {
  return fmt::format(R"({{"op": "{0}", "in": "P", "out": "ref", "args": {{{1}}}}},
                        {{"op": "{0}", "in": "p", "out": "y", "args": {{{1}}}}})",
                     op, args);
}

/// Gives each rank an owner, and scales what an all-reduce carries between them.
class LeakyBackend final : public Backend {
 public:
  explicit LeakyBackend(double factor) : factor_(factor) {}
  std::string name() const override { return "leaky"; }
  int owner_count() const override { return 4; }
  Device* device(int owner) override { return devices_[owner].get(); }
  Device* host() override { return serial_host(); }
  void exchange(std::span<const Transfer> transfers, std::string_view what) override {
    const bool is_spoilt = what.find("all_reduce") != std::string_view::npos;
    for (const Transfer& transfer : transfers) copy_into(transfer.target, transfer.source * (is_spoilt ? factor_ : 1));
  }

 private:
  double factor_;
  std::array<std::unique_ptr<Device>, 4> devices_{make_host_device(nullptr), make_host_device(nullptr),
                                                  make_host_device(nullptr), make_host_device(nullptr)};
};

}  // namespace

TEST_CASE("tracked errors cover what rounding does, and are not vastly more") {
  const DType dtype = GENERATE(DType::Float32, DType::BFloat16);
  const Tensors operands{normal_tensor({24, 200}, dtype, 1), normal_tensor({200, 24}, dtype, 2, 0.3)};
  const Args across{{"dim", Scalar(1)}};
  const auto [op, args] =
      GENERATE_COPY(table<std::string, Args>({{"clone", {}},
                                              {"log_softmax", across},
                                              {"softmax", across},
                                              {"cumsum", across},
                                              {"var", across},
                                              {"prod", across},
                                              {"amax", across},
                                              {"tanh", {}},
                                              {"layer_norm", {{"normalized_shape", Integers{24}}}}}));
  CAPTURE(name_of(dtype), op);
  const auto chain = [name = op, own = args](const Tensor& a, const Tensor& b) {
    return call_builtin(name, {call_builtin("mm", {a, b})}, own);
  };

  Tracker tracker(serial_host(), Tracker::Rounding::OfDeclaredTypes, 1e9);
  const Tensor errors = tracker.read(chain(tracker.adopt(operands[0]), tracker.adopt(operands[1]))).errors;
  const Tensor exact = chain(cast(operands[0], DType::Float64), cast(operands[1], DType::Float64));
  const double largest_share = largest_share_of_errors(chain(operands[0], operands[1]), exact, errors);
  CHECK(largest_share < 1);
  CHECK(largest_share > 0.01);
}

TEST_CASE("tracked errors cover what each curved function is off by, on exact operands") {
  const std::string op = GENERATE("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "reciprocal", "sin", "cos", "erf",
                                  "tanh", "sigmoid", "silu", "softplus", "gelu");
  CAPTURE(op);
  const Tensor x = normal_tensor({20'000}, DType::Float32, 4, 6);

  Tracker tracker(serial_host(), Tracker::Rounding::OfDeclaredTypes, 1e9);
  const Tracked exact = tracker.read(call_builtin(op, {tracker.adopt(x)}));
  const double largest_share = largest_share_of_errors(call_builtin(op, {x}), exact.values, exact.errors);
  CHECK(largest_share < 1);
  CHECK(largest_share > 0.1);
}

TEST_CASE("the tracker computes in float64 whatever the dtype, within its budget") {
  Tracker tracker(serial_host(), Tracker::Rounding::OfFloat64, 4e6);
  // More elements than it takes at once, in a view that it has to cut along its second dimension too.
  const Tensor x = flip(transpose(normal_tensor({40'000, 2}, DType::BFloat16, 3), 0, 1), 1);
  Tracker roomy(serial_host(), Tracker::Rounding::OfFloat64, 1e9);
  const Tracked third = roomy.read(flip(transpose(roomy.adopt(transpose(flip(x, 1), 0, 1)), 0, 1), 1) / 3.0);
  const Tensor wanted = cast(x, DType::Float64) / 3.0;
  for (const int64_t i : {0, 39'999, 40'000, 79'999}) {
    CHECK(third.values.at(i) == wanted.at(i));
    CHECK(third.errors.at(i).real() == std::abs(wanted.at(i).real()) * 0x1p-44);
  }
  CHECK_THROWS_AS(tracker.read(tracker.adopt(x) / 3.0), OverBudget);
  CHECK(tracker.spare_bytes() == 4e6);
}

TEST_CASE("equals tells a right sum from a wrong one, whatever comes after it") {
  const std::string dtype = GENERATE("float64", "float32", "bfloat16", "float16");
  const std::string after =
      GENERATE(on_both_sides("clone", ""), on_both_sides("add", R"("other": 30000)"),
               on_both_sides("mul", R"("other": 1e-30)"), on_both_sides("log_softmax", R"("dim": 1)"),
               on_both_sides("round", ""), on_both_sides("threshold", R"("threshold": 0, "value": -6e4)"));
  CAPTURE(dtype, after);
  CHECK(strict_outcome(by_hand(dtype, "sum", after)) == "none");
  CHECK_THAT(strict_outcome(by_hand(dtype, "avg", after)), mentions("expectation at y"));
}

TEST_CASE("an offset that hides a fault from the declared dtype does not hide it from float64") {
  const std::string outcome = strict_outcome(by_hand("float32", "avg", on_both_sides("add", R"("other": 1e10)")));
  CHECK_THAT(outcome, mentions("expectation at y") && mentions("float32 is too coarse to tell"));
}

TEST_CASE("integers may differ where the floats that they come from round differently") {
  const std::string after = on_both_sides("to", R"("dtype": "int64")");
  CHECK(strict_outcome(by_hand("bfloat16", "sum", after)) == "none");
  CHECK_THAT(strict_outcome(by_hand("bfloat16", "max", after)), mentions("expectation at y"));
}

TEST_CASE("a number that looks rounded is taken for what it stands for") {
  const auto scaled = [](std::string_view factor) {
    return by_hand("float32", "sum",
                   fmt::format(R"({{"op": "div", "in": "P", "out": "ref", "args": {{"other": 3}}}},
      {{"op": "mul", "in": "p", "out": "y", "args": {{"other": {}}}}})",
                               factor));
  };
  CHECK(strict_outcome(scaled("0.3333333")) == "none");
  CHECK_THAT(strict_outcome(scaled("0.333")), mentions("expectation at y"));
}

TEST_CASE("a wrong gradient is caught in every dtype, behind a mask and deep layers") {
  const std::string dtype = GENERATE("float32", "bfloat16", "float16");
  const auto program = [&](std::string_view declared) {
    return fmt::format(R"json({{"mesh": {{"shape": [2]}},
      "tensors": {{"X": {{"shape": [6, 16], "dtype": "{0}", "placements": "S(0)"}},
                  "W": {{"shape": [16, 16], "dtype": "{0}", "requires_grad": true}},
                  "L{{i}}": {{"shape": [16, 16], "dtype": "{0}", "placements": "S(1)", "repeat": 8}},
                  "t": {{"shape": [6], "dtype": "int64", "range": [0, 1]}}}},
      "steps": [{{"op": "to_local", "in": "X", "out": "x"}},
                {{"op": "to_local", "in": "W", "out": "w", "args": {{"grad_placements": "{1}"}}}},
                {{"op": "mm", "in": ["x", "w"], "out": "p"}},
                {{"op": "from_local", "in": "p", "out": "h", "args": {{"placements": "S(0)"}}}},
                {{"repeat": 8, "steps": [{{"op": "mm", "in": ["h", "L{{i}}"], "out": "a"}},
                                        {{"op": "softmax", "in": "a", "out": "a", "args": {{"dim": 1}}}},
                                        {{"op": "add", "in": ["h", "a"], "out": "h"}}]}},
                {{"op": "constant_pad_nd", "in": "h", "out": "h", "args": {{"pad": [0, 40], "value": -6e4}}}},
                {{"op": "cross_entropy", "in": ["h", "t"], "out": "loss"}}, {{"op": "backward", "in": "loss"}}]}})json",
                       dtype, declared);
  };
  CAPTURE(dtype);
  CHECK(strict_outcome(program("P(sum)")) == "none");
  CHECK_THAT(strict_outcome(program("P(avg)")), mentions("gradient_mismatch at W.grad"));
}

TEST_CASE("confident logits and a gradient that is truly zero raise no alarm") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    CHECK(strict_outcome(R"json({"mesh": {"shape": [3]},
      "tensors": {"x": {"shape": [2, 9], "placements": "S(1)"}, "b": {"shape": [2, 1], "requires_grad": true}},
      "steps": [{"op": "mul", "in": "x", "out": "x", "args": {"other": 15}}, {"op": "add", "in": ["x", "b"], "out": "z"},
                {"op": "argmax", "in": "x", "out": "t", "args": {"dim": 1}},
                {"op": "cross_entropy", "in": ["z", "t"], "out": "loss"}, {"op": "backward", "in": "loss"}]})json",
                         {.seed = seed}) == "none");
  }
}

TEST_CASE("replicas may differ by the order of a sum, and by nothing that stays in float64") {
  const std::string dtype = GENERATE("float64", "float32", "bfloat16");
  const auto ring = [&](double drift) {
    return fmt::format(R"json({{"mesh": {{"shape": [4]}},
      "tensors": {{"X": {{"shape": [64], "dtype": "{}", "placements": "P(sum)"}}}},
      "steps": [{{"op": "to_local", "in": "X", "out": "x"}},
                {{"op": "div", "in": "x", "out": "x", "args": {{"other": 7}}}}, {{"op": "clone", "in": "x", "out": "s"}},
                {{"repeat": 3, "steps": [{{"op": "permute_ranks", "in": "x", "out": "x", "args": {{"shift": 1}}}},
                                        {{"op": "add", "in": ["s", "x"], "out": "s"}}]}},
                {{"op": "add", "in": ["s", "x"], "out": "s", "args": {{"alpha": {}}}}},
                {{"op": "from_local", "in": "s", "out": "y"}}, {{"op": "div", "in": "X", "out": "ref", "args": {{"other": 7}}}},
                {{"op": "check", "in": "y", "expect": {{"equals": "ref"}}}}]}})json",
                       dtype, drift);
  };
  CAPTURE(dtype);
  CHECK(strict_outcome(ring(0)) == "none");
  CHECK_THAT(strict_outcome(ring(1e-9)), mentions("replica_mismatch at y"));
}

TEST_CASE("expected numbers are allowed the program's rounding, but are never taken for an infinity") {
  const auto cancelled = [](std::string_view dtype, std::string_view offset, std::string_view expected) {
    return strict_outcome(fmt::format(R"json({{"mesh": {{"shape": [2]}},
      "tensors": {{"x": {{"shape": [2], "dtype": "{0}", "data": [0.1, 0.7]}}}},
      "steps": [{{"op": "add", "in": "x", "out": "y", "args": {{"other": {1}}}}},
                {{"op": "sub", "in": "y", "out": "y", "args": {{"other": {1}}}, "expect": {{"data": {2}}}}}]}})json",
                                      dtype, offset, expected));
  };
  CHECK(cancelled("float32", "1000", "[0.1, 0.7]") == "none");
  CHECK_THAT(cancelled("float32", "1000", "[0.1, 0.702]"), mentions("expectation at y"));
  CHECK_THAT(cancelled("float16", "70000", "[70000, 70000]"), mentions("is inf (rank 0), but expected 70000"));
  CHECK(cancelled("float16", "70000", R"(["inf", "inf"])") == "none");
}

TEST_CASE("with too little memory for float64, a doubt is a weak check and a gross fault still fails") {
  const std::string same = on_both_sides("clone", "");
  const RunSettings tight{.max_memory = 8e6};
  CHECK_THAT(
      strict_outcome(R"json({"mesh": {"shape": [2]}, "tensors": {"X": {"shape": [256, 512], "placements": "S(0)"}},
    "steps": [{"op": "to_local", "in": "X", "out": "x"}, {"op": "exp", "in": "x", "out": "x"},
              {"op": "from_local", "in": "x", "out": "y", "args": {"placements": "S(0)"}}]})json",
                     tight),
      mentions("warning: y") && mentions("needs more than --max-memory"));
  const ScenarioResult wrong = run_text(by_hand("float32", "avg", same, 256), tight);
  CHECK_THAT(first_failure(wrong), mentions("expectation at y"));
  CHECK(wrong.lacked_memory);
}

TEST_CASE("the run in float64 on the host does not vouch for another backend's collectives") {
  const Scenario scenario =
      read_scenario(Node::parse(by_hand("float32", "sum", on_both_sides("clone", "")), "t.json"), "t");
  LeakyBackend sound(1);
  CHECK(first_failure(run_scenario(scenario, sound, {})) == "none");
  LeakyBackend leaky(1.01);
  CHECK_THAT(first_failure(run_scenario(scenario, leaky, {})), mentions("this backend's results are off"));
}

}  // namespace shardsim::internal
