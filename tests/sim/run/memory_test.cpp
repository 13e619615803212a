#include <cmath>

#include "tests/support/catch.hpp"
#include "tests/support/short_steps.hpp"

namespace shardsim::internal {
namespace {

constexpr double square_bytes = 64 * 64 * 4;

/// In units of one [64, 64] tensor, on one rank, where `x` and the parameter `w` are such tensors.
BytesByUse held_at_peak(const std::string& steps, const std::string& more_tensors = "") {
  const ScenarioResult result =
      run_on_line(1, "'x': {'shape': [64, 64]}, 'w': {'shape': [64, 64], 'requires_grad': true}" + more_tensors, steps,
                  {.shapes_only = true});
  BytesByUse held = result.memory.at(0).at_peak;
  for (double& bytes : held) bytes = std::round(bytes / square_bytes);
  return held;
}

double activations_of(const std::string& layer, std::string_view block = "") {
  return held_at_peak(
      fmt::format("{{'op': 'mul', 'in': ['x', 'w'], 'out': 'h'}}, {{'repeat': 20, {} 'steps': [{}]}},"
                  "{{'op': 'sum', 'in': 'h', 'out': 'loss'}}, {{'op': 'backward', 'in': 'loss'}}",
                  block, layer))[static_cast<size_t>(MemoryUse::Activations)];
}

std::string on_h(std::string_view op, std::string_view args = "") {
  return fmt::format("{{'op': '{}', 'in': 'h', 'out': 'h', 'args': {{{}}}}}", op, args);
}

TEST_CASE("a view is free, and a copy is not", "[memory]") {
  const std::string turned = "{'op': 'transpose', 'in': 'x', 'out': 'h', 'args': {'dim0': 0, 'dim1': 1}}";
  CHECK(held_at_peak(turned) == BytesByUse{1, 0, 0, 0, 1});
  CHECK(held_at_peak("{'op': 'flatten', 'in': 'x', 'out': 'h'}") == BytesByUse{1, 0, 0, 0, 1});
  CHECK(held_at_peak(turned + ", " + on_h("flatten")) == BytesByUse{1, 0, 0, 1, 1});
  CHECK(held_at_peak(turned + ", " + on_h("clone")) == BytesByUse{1, 0, 0, 1, 1});
}

TEST_CASE("only what a gradient reads is kept", "[memory]") {
  CHECK(activations_of(on_h("neg")) <= 2);
  CHECK(activations_of("{'op': 'add', 'in': ['h', 'w'], 'out': 'h'}") <= 2);
  CHECK(activations_of("{'op': 'mm', 'in': ['h', 'x'], 'out': 'h'}") <= 2);
  const std::string product = "{'op': 'mm', 'in': ['h', 'w'], 'out': 'h'}";
  for (const std::string& layer :
       {product, on_h("gelu"), product + ", " + on_h("relu"), product + ", " + on_h("softmax", "'dim': 1")}) {
    CHECK(activations_of(layer) >= 20);
    CHECK(activations_of(layer) <= 23);
  }
}

TEST_CASE("what PyTorch makes inside an op and keeps is counted", "[memory]") {
  const auto viewed = [](std::string_view shape) { return on_h("reshape", fmt::format("'shape': {}", shape)); };
  const std::string pooled = viewed("[1, 1, 64, 64]") + ", ";
  const std::string window = "'kernel_size': 3, 'stride': 1, 'padding': 1";
  const std::string rows = viewed("[8, 8, 64]") + ", " + on_h("tanh") + ", ";
  const std::string product = "{'op': 'linear', 'in': ['h', 'w'], 'out': 'h'}";
  const std::string stacks = viewed("[4, 4, 16, 16]") + ", " + on_h("tanh") + ", ";
  const std::string squared = "{'op': 'matmul', 'in': ['h', 'h'], 'out': 'h'}";
  const auto [layer, kept] = GENERATE_COPY(
      table<std::string, double>({{rows + product, 1},
                                  {rows + on_h("transpose", "'dim0': 0, 'dim1': 1") + ", " + product, 2},
                                  {stacks + squared, 1},
                                  {stacks + on_h("transpose", "'dim0': 0, 'dim1': 1") + ", " + squared, 3},
                                  {pooled + on_h("avg_pool2d", window), 1},
                                  {pooled + on_h("max_pool2d", window), 3}}));
  CAPTURE(layer);
  CHECK(activations_of(layer) >= 20 * kept);
  CHECK(activations_of(layer) <= (20 * kept) + 3);
}

TEST_CASE("the gradient of a cross entropy holds three tensors like the logits", "[memory]") {
  const BytesByUse held = held_at_peak(R"({'op': 'add', 'in': ['x', 'w'], 'out': 'h'},
      {'op': 'cross_entropy', 'in': ['h', 'labels'], 'out': 'loss'}, {'op': 'backward', 'in': 'loss'})",
                                       ", 'labels': {'shape': [64], 'dtype': 'int64', 'range': [0, 64]}");
  CHECK(held[static_cast<size_t>(MemoryUse::Activations)] == 3);
}

TEST_CASE("a recomputed block keeps only its input", "[memory]") {
  const std::string layer = fmt::format("{0}, {0}, {0}", on_h("gelu"));
  CHECK(activations_of(layer) >= 60);
  CHECK(activations_of(layer, "'recompute': true,") <= 24);
}

TEST_CASE("the peak is split by use", "[memory]") {
  CHECK(
      held_at_peak(
          R"({'op': 'sum', 'in': 'w', 'out': 'loss'}, {'op': 'backward', 'in': 'loss'}, {'op': 'clone', 'in': 'w.grad', 'out': 'w.grad'},
      {'repeat': 2, 'steps': {'op': 'add', 'in': ['m{i}', 'w.grad'], 'out': 'm{i}'}}, {'op': 'sub', 'in': ['w', 'm0'], 'out': 'w'})",
          ", 'm{i}': {'shape': [64, 64], 'repeat': 2}") == BytesByUse{1, 1, 2, 0, 1});
}

TEST_CASE("a parameter is held until it is written over", "[memory]") {
  CHECK(held_at_peak(R"({'op': 'sum', 'in': 'w', 'out': 'loss'}, {'op': 'backward', 'in': 'loss'},
      {'op': 'cat', 'in': ['x', 'x', 'x'], 'out': 'large'}, {'op': 'clone', 'in': 'x', 'out': 'w'})")
            [static_cast<size_t>(MemoryUse::Parameters)] == 1);
}

ScenarioResult trained(std::string_view block, bool is_recomputed) {
  return run_on_line(
      3,
      "'X': {'shape': [7, 6], 'placements': 'S(0)'}, 'W': {'shape': [6, 6], 'placements': 'S(0)', 'requires_grad': "
      "true}",
      fmt::format(
          R"json({{'repeat': 2, 'index': 'batch', 'steps': [{{'op': 'clone', 'in': 'X', 'out': 'h'}}, {{'repeat': 2, 'recompute': {}, 'steps': [{}]}},
      {{'op': 'sum', 'in': 'h', 'out': 'loss'}}, {{'op': 'backward', 'in': 'loss', 'args': {{'accumulate': true}}}}]}})json",
          is_recomputed, block));
}

TEST_CASE("a recomputed block gives the true gradients, and repeats only the calls that they need", "[memory]") {
  const std::string layer = R"({'op': 'unshard', 'in': 'W', 'out': 'w'}, {'op': 'dropout', 'in': 'h', 'out': 'h'},
      {'op': 'mm', 'in': ['h', 'w'], 'out': 'h'}, {'op': 'gelu', 'in': 'h', 'out': 'h'})";
  const std::string regathered = layer + ", {'op': 'reshard', 'in': 'w'}";
  const std::string moved_last =
      layer + ", {'op': 'redistribute', 'in': 'h', 'out': 'unused', 'args': {'placements': 'R'}}";
  const std::string ring =
      R"json({'op': 'to_local', 'in': 'W', 'out': 'k'}, {'op': 'isend', 'in': 'k', 'out': 'sent', 'args': {'shift': 1, 'batch': 'b'}},
      {'op': 'irecv', 'out': 'k', 'args': {'shift': 1, 'shape': [2, 6], 'batch': 'b'}}, {'op': 'wait'}, {'op': 'sin', 'in': 'k', 'out': 'k'},
      {'op': 'from_local', 'in': 'k', 'out': 'K', 'args': {'placements': 'S(0)'}}, {'op': 'mm', 'in': ['h', 'K'], 'out': 'h'})json";
  const auto [block, call, plain, recomputed] =
      GENERATE_COPY(table<std::string, std::string, int, int>({{layer, "all_gather", 4, 8},
                                                               {regathered, "all_gather", 8, 8},
                                                               {moved_last, "all_gather", 8, 12},
                                                               {ring, "send", 8, 12}}));
  for (const bool is_recomputed : {false, true}) {
    const ScenarioResult result = trained(block, is_recomputed);
    CHECK(first_failure(result) == "none");
    CHECK(calls_named(result, call) == (is_recomputed ? recomputed : plain));
  }
}

TEST_CASE("a call that follows the last needed value is not recomputed", "[memory]") {
  const auto ending_in = [](std::string_view last, std::string_view after = "") {
    return run_on_line(2, "'W': {'shape': [2], 'data': [1, 2]}",
                       fmt::format(R"({{'op': 'leaf', 'in': 'W', 'out': 'w'}},
        {{'recompute': true, 'steps': [{{'op': 'neg', 'in': 'w', 'out': 'h'}}, {{'op': 'square', 'in': 'h', 'out': 'y'}}, {}]}}, {}
        {{'op': 'sum', 'in': 'y', 'out': 'own'}}, {{'op': 'backward', 'in': 'own'}},
        {{'op': 'check', 'in': 'w.grad', 'expect': {{'data': [2, 4]}}}})",
                                   last, after));
  };
  const ScenarioResult sent =
      ending_in("{'op': 'send', 'in': 'y', 'args': {'dst': 1}, 'when': {'ranks': 0}}",
                "{'op': 'recv', 'out': 'r', 'args': {'src': 0, 'shape': [2]}, 'when': {'ranks': 1}},");
  CHECK(first_failure(sent) == "none");
  CHECK(calls_named(sent, "send") == 1);
  const ScenarioResult reduced = ending_in(
      "{'op': 'all_reduce', 'in': 'y', 'out': 'y', 'args': {'async': true, 'backward': 'identity'}}, {'op': 'wait'}");
  CHECK(first_failure(reduced) == "none");
  CHECK(calls_named(reduced, "all_reduce") == 1);
}

}  // namespace
}  // namespace shardsim::internal
