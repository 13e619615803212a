#include "core/exec/executor.hpp"
#include "core/lower/plan_lowering.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

/// Every rank has an owner to itself in another process, so no buffer takes memory.
class DistantOwners final : public Backend {
 public:
  static constexpr int owners = 4;

  std::string name() const override { return "distant"; }
  int owner_count() const override { return owners; }
  Device* device(int /*owner*/) override { return nullptr; }
  Device* host() override { return nullptr; }
  bool has_collective(CollectiveKind /*kind*/, Fold /*fold*/, DType /*dtype*/) const override { return true; }
  void exchange(std::span<const Transfer> /*transfers*/, std::string_view /*what*/) override {}
  void collective(CollectiveKind kind, Fold /*fold*/, std::span<const GroupCall> /*groups*/,
                  std::string_view /*what*/) override {
    used = name_of(kind);
  }

  std::string used = "none";
};

std::string native_call_for(const Dims& shape, DType dtype, const char* from, const char* to) {
  DistantOwners backend;
  World world(DistantOwners::owners);
  SlotMaps maps(world);
  const Machine machine(world, maps, backend);
  const Mesh mesh({DistantOwners::owners});
  const Spec spec(mesh, shape, dtype, parse_placements(from));

  Code code(world);
  const Local source = code.make(dtype, world.shapes(mesh, spec.layout()));
  source->data = Shards{maps.get(world.each_alone(), world.each_alone())};
  source->data.blocks.assign(DistantOwners::owners, Tensor::empty(spec.local_shape(0), dtype, nullptr));
  const Local result =
      emit_plan(code, mesh, make_plan(spec.layout(), spec.with(parse_placements(to)).layout()), source, "x");
  Executor executor(code, machine);
  for (const Action& action : Scheduler(code).advance()) executor.run(action);
  return backend.used;
}

TEST_CASE("a backend's own collective is not given a buffer of more bytes than an int counts") {
  // A whole tensor of this many rows of 16 floats has 2 GiB.
  constexpr int64_t rows = int64_t{1} << 25U;
  constexpr int64_t fewer = rows - 4;
  CHECK(native_call_for({fewer, 16}, DType::Float32, "S(0)", "R") == "all_gather");
  CHECK(native_call_for({rows, 16}, DType::Float32, "S(0)", "R") == "none");
  CHECK(native_call_for({fewer, 16}, DType::Float32, "P(sum)", "S(0)") == "reduce_scatter");
  CHECK(native_call_for({rows, 16}, DType::Float32, "P(sum)", "S(0)") == "none");
  CHECK(native_call_for({fewer, 64}, DType::Float32, "S(0)", "S(1)") == "all_to_all");
  CHECK(native_call_for({rows, 64}, DType::Float32, "S(0)", "S(1)") == "none");
  // A half type is reduced in float32.
  CHECK(native_call_for({fewer, 16}, DType::BFloat16, "P(sum)", "R") == "all_reduce");
  CHECK(native_call_for({rows, 16}, DType::BFloat16, "P(sum)", "R") == "none");
}

}  // namespace
}  // namespace shardsim::internal
