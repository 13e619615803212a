// The double is evidence only if it objects to misuse.
#include <nccl.h>

#include "backends/cuda/gpu_device.hpp"
#include "backends/cuda/kernels/launch.hpp"
#include "tests/backends/cuda/fixture.hpp"

namespace shardsim::internal {
namespace {

/// Two GPUs, each with a buffer of two floats.
struct Rig {
  std::unique_ptr<Backend> backend = open_double();
  Tensor first = numbers({1, 2}, DType::Float32, backend->device(0));
  Tensor second = numbers({3, 4}, DType::Float32, backend->device(1));
  cuda::Stream& stream = static_cast<cuda::GpuDevice*>(backend->device(0))->stream();

  void move(int64_t count, std::byte* target, int64_t target_stride, std::byte* source) const {
    const cuda::Move<uint32_t> body{
        {1, count, {count}}, {target, DType::Float32, {target_stride}}, {source, DType::Float32, {1}}};
    CHECK(cuda::launch(body, stream.use()) == cudaSuccess);
    stream.is_idle();
  }
};

/// What the double first objects to. Its objection is then dropped, with whatever was queued.
std::string objection_to(const std::function<void(Rig&)>& misuse) {
  const OnDouble fresh(2);
  std::string objection;
  {
    Rig rig;
    try {
      misuse(rig);
    } catch (const BackendError& error) {
      CHECK_THAT(error.what(), mentions("the double saw"));
    }
    objection = platform().violation;
  }
  platform().reset();
  return objection;
}

TEST_CASE("the double objects to a kernel's bad accesses") {
  const auto objection_to_move = [](int64_t count, int64_t offset, int64_t stride) {
    return objection_to([&](Rig& rig) {
      const std::shared_ptr<std::byte> target = rig.stream.allocate(16);
      rig.move(count, target.get() + offset, stride, rig.first.bytes());
    });
  };
  CHECK(objection_to_move(2, 0, 1).empty());
  CHECK_THAT(objection_to_move(3, 0, 1), mentions("outside live allocations"));
  CHECK_THAT(objection_to_move(2, 1, 1), mentions("misaligned"));
  CHECK_THAT(objection_to_move(2, 0, 0), mentions("a race"));
  CHECK_THAT(objection_to_move(0, 0, 1), mentions("an empty grid"));
  CHECK_THAT(objection_to([](Rig& rig) { rig.move(2, rig.first.bytes(), 1, rig.second.bytes()); }),
             mentions("another GPU's memory"));
  CHECK_THAT(objection_to([](Rig& rig) {
               std::byte* const freed = rig.stream.allocate(8).get();
               rig.move(2, freed, 1, rig.first.bytes());
             }),
             mentions("outside live allocations"));
}

TEST_CASE("the double objects to a stream of a GPU that is not current") {
  CHECK_THAT(objection_to([](Rig& rig) {
               cudaStream_t stream = rig.stream.use();
               CHECK(cudaSetDevice(1) == cudaSuccess);
               CHECK(cudaStreamQuery(stream) != cudaSuccess);
             }),
             mentions("not current"));
}

TEST_CASE("the double objects to unequal counts and unpaired groups") {
  CHECK_THAT(objection_to([](Rig& rig) {
               rig.backend->exchange(std::array{Transfer{0, 1, rig.first, narrow(rig.second, 0, 0, 1)}}, "a send");
             }),
             mentions("ranks that disagree"));
  CHECK_THAT(objection_to([](Rig& rig) {
               const Tensors buffers{rig.first, narrow(rig.second, 0, 0, 1)};
               const std::array groups{GroupCall{{0, 1}, buffers, buffers}};
               rig.backend->collective(CollectiveKind::AllReduce, Fold::Sum, groups, "an all-reduce");
             }),
             mentions("ranks that disagree"));
  CHECK_THAT(objection_to([](Rig& /*rig*/) { CHECK(ncclGroupEnd() != ncclSuccess); }), mentions("do not pair up"));
}

TEST_CASE("the double gives the host nothing before it has waited") {
  const OnDouble fresh(2);
  const Rig rig;
  float value = 0;
  rig.stream.copy(&value, rig.first.bytes(), sizeof(value), cudaMemcpyDeviceToHost);
  CHECK(std::isnan(value));
  CHECK(rig.stream.is_idle());
  CHECK(value == 1);
}

}  // namespace
}  // namespace shardsim::internal
