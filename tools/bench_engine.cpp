// Our side of tools/bench.py: times one kind of work through the public API, and prints the seconds that it takes.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <map>
#include <shardsim/shardsim.hpp>

namespace {

using shardsim::Simulator;
using Work = std::function<void()>;

/// The median of five warm rounds, each of at least a tenth of a second.
double seconds_for(const Work& work) {
  using Clock = std::chrono::steady_clock;
  work();
  std::vector<double> rounds;
  while (rounds.size() < 5) {
    const Clock::time_point start = Clock::now();
    double elapsed = 0;
    int calls = 0;
    for (int batch = 1; elapsed < 0.1; batch *= 2) {
      for (int i = 0; i < batch; ++i) work();
      calls += batch;
      elapsed = std::chrono::duration<double>(Clock::now() - start).count();
    }
    rounds.push_back(elapsed / calls);
  }
  std::ranges::sort(rounds);
  return rounds[2];
}

Work mlp_step(bool checks) {
  Simulator sim({.mesh_shape = {8, 8}, .mesh_names = {"dp", "tp"}, .checks = checks});
  const auto x = sim.tensor({.shape = {32, 32}, .placements = "S(0), R"});
  const auto w1 = sim.tensor({.shape = {32, 64}, .placements = "R, S(1)", .requires_grad = true});
  const auto w2 = sim.tensor({.shape = {64, 32}, .placements = "R, S(0)", .requires_grad = true});
  return [=]() mutable {
    const auto y = sim.call("mm", {sim.call("gelu", {sim.call("mm", {x, w1})}), w2});
    sim.backward(sim.call("sum", {y}), {w1, w2});
  };
}

Work work_named(const std::string& name, int64_t ranks, bool checks) {
  if (name == "mlp") return mlp_step(checks);
  Simulator sim({.mesh_shape = {ranks}, .checks = checks});
  if (name == "from_local") {
    const auto own = sim.call("to_local", {sim.tensor({.shape = {4 * ranks, 4}, .placements = "S(0)"})});
    return [=]() mutable { sim.from_local(own, "S(0)"); };
  }
  if (name == "add") {
    const std::vector operands(2, sim.tensor({.shape = {4 * ranks, 4}, .placements = "S(0)"}));
    return [=]() mutable { sim.call("add", operands); };
  }
  if (name == "memcpy") {
    auto buffers = std::make_shared<std::vector<char>>(size_t{512} << 20U, 1);
    return [=] { std::memcpy(buffers->data(), buffers->data() + buffers->size() / 2, buffers->size() / 2); };
  }
  const std::map<std::string, int64_t> sides{{"redistribute", 8192}, {"mm", 2048}, {"gelu", 4096}, {"softmax", 4096}};
  const shardsim::Shape shape(2, sides.at(name));
  std::vector operands{sim.tensor({.shape = shape, .placements = "S(0)"})};
  shardsim::Args args;
  if (name == "mm") operands.push_back(sim.tensor({.shape = shape}));
  if (name == "softmax") args = {{"dim", 1}};
  if (name == "redistribute") args = {{"placements", "S(1)"}};
  return [=]() mutable { sim.call(name, operands, args); };
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::invalid_argument("usage: shardsim_bench WORK RANKS checked|unchecked");
    std::cout << seconds_for(work_named(argv[1], std::stoi(argv[2]), std::string(argv[3]) == "checked")) << "\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 2;
  }
}
