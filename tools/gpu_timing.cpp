// Usage: shardsim_gpu_timing BACKEND_OR_MODULE SIDE
// Prints, as JSON, the seconds that a product, a redistribution and a plain copy of SIDE x SIDE float32 matrices take.
// gpu_timing.py sets them beside PyTorch's.
#include <chrono>
#include <cstdio>
#include <limits>

#include "core/exec/executor.hpp"
#include "core/lower/plan_lowering.hpp"
#include "core/tensor/pointwise.hpp"
#include "sim/runtime/backends.hpp"

namespace shardsim::internal {
namespace {

constexpr int ranks = 8;

/// Irregular values: a GPU multiplies constants faster, since they draw less power.
Tensor matrix(int64_t rows, int64_t columns, Device* device) {
  const Tensor angles = unsqueeze(cast(arange(rows, device), DType::Float32), 1) * arange(columns, device);
  return apply<functors::Sin>(angles);
}

/// The best of some rounds, the first of which warms up. A round queues several runs and waits once.
double seconds_for(Backend& backend, const std::function<void()>& run) {
  constexpr int rounds = 4;
  constexpr int runs = 5;
  const auto wait = [&] {
    for (int owner = 0; owner < backend.owner_count(); ++owner) {
      to_device(full({1}, 0, DType::Float32, backend.device(owner)), backend.host());
    }
  };
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < rounds; ++round) {
    wait();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < runs; ++i) run();
    wait();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs);
  }
  return best;
}

/// From S(0) to S(1), through the planner and the executor.
double time_redistribution(Backend& backend, int64_t side) {
  World world(ranks);
  SlotMaps maps(world);
  const Machine machine(world, maps, backend);
  const Mesh mesh({ranks});
  const Spec from(mesh, {side, side}, DType::Float32, parse_placements("S(0)"));
  const Plan plan = make_plan(from.layout(), from.with(parse_placements("S(1)")).layout());

  Shards shards{maps.get(world.each_alone(), world.each_alone())};
  for (int rank = 0; rank < ranks; ++rank) {
    shards.blocks.push_back(matrix(from.local_shape(rank)[0], side, machine.device_of(rank)));
  }
  return seconds_for(backend, [&] {
    Code code(world);
    const Local source = code.make(from.dtype(), world.shapes(mesh, from.layout()));
    source->data = shards;
    const Local result = emit_plan(code, mesh, plan, source, "the matrix");
    Executor executor(code, machine);
    for (const Action& action : Scheduler(code).advance()) executor.run(action);
  });
}

void report(Backend& backend, int64_t side) {
  if (backend.process_count() > 1) throw BackendError("the timing runs in one process");
  const Tensor source = matrix(side, side, backend.device(0));
  const Tensor target = Tensor::empty(source.shape(), source.dtype(), source.device());
  const double copy = seconds_for(backend, [&] { copy_into(target, source); });
  const double product = seconds_for(backend, [&] { matrix_product(source, target); });
  fmt::print(R"({{"backend": "{}", "ranks": {}, "product": {}, "redistribution": {}, "copy": {}}})"
             "\n",
             backend.name(), ranks, product, time_redistribution(backend, side), copy);
}

}  // namespace
}  // namespace shardsim::internal

int main(int count, char** arguments) try {
  using namespace shardsim::internal;
  const int64_t side = count == 3 ? std::strtoll(arguments[2], nullptr, 10) : 0;
  if (side < 1) {
    std::fputs("usage: shardsim_gpu_timing BACKEND_OR_MODULE SIDE\n", stderr);
    return 2;
  }
  const std::string_view name = arguments[1];
  report(*(name.ends_with(".so") ? open_module(name, {}) : open_backend(name, {})), side);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "shardsim_gpu_timing: %s\n", error.what());
  return 3;
}
