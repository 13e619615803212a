#include <set>

#include "tests/backends/cuda/fixture.hpp"

namespace shardsim::internal {
namespace {

using Kind = CollectiveKind;
using Values = std::vector<double>;

/// Owner o sends [o + 1, 10 (o + 1)].
GroupCall call_among(Backend& backend, const std::vector<int>& owners, int64_t received) {
  GroupCall call{.owners = owners, .source = 1};
  for (const int owner : owners) {
    call.send.push_back(numbers({owner + 1, 10 * (owner + 1)}, DType::Float32, backend.device(owner)));
    call.receive.push_back(Tensor::empty({received}, DType::Float32, backend.device(owner)));
  }
  return call;
}

Tensor send_across(Backend& backend, const Tensor& source) {
  Tensor target = Tensor::empty(source.shape(), source.dtype(), backend.device(1));
  backend.exchange(std::array{Transfer{0, 1, source, target}}, "the exchange over tp");
  return target;
}

TEST_CASE("NCCL's collectives keep each group's order, and leave other owners out") {
  const OnDouble fresh(5);
  const std::unique_ptr<Backend> backend = open_double();
  const auto first_group_gets = [&](Kind kind, Fold fold, int64_t received) {
    const std::array groups{call_among(*backend, {3, 1}, received), call_among(*backend, {0, 4}, received)};
    backend->collective(kind, fold, groups, "a collective");
    return std::vector{values_of(groups[0].receive[0]), values_of(groups[0].receive[1])};
  };
  using Results = std::vector<Values>;
  platform().records_calls = true;
  CHECK(first_group_gets(Kind::AllGather, Fold::Sum, 4) == Results(2, {4, 40, 2, 20}));
  CHECK(first_group_gets(Kind::AllReduce, Fold::Sum, 2) == Results(2, {6, 60}));
  CHECK(first_group_gets(Kind::AllReduce, Fold::Product, 2) == Results(2, {8, 800}));
  CHECK(first_group_gets(Kind::ReduceScatter, Fold::Sum, 1) == Results{{6}, {60}});
  CHECK(first_group_gets(Kind::AllToAll, Fold::Sum, 2) == Results{{4, 2}, {40, 20}});
  CHECK(first_group_gets(Kind::Broadcast, Fold::Sum, 2) == Results(2, {2, 20}));
  CHECK(std::ranges::count(platform().calls, "ncclCommSplit") == backend->owner_count());
}

TEST_CASE("NCCL is not trusted with the reductions that it does differently") {
  const OnDouble fresh(2);
  const std::unique_ptr<Backend> backend = open_double();
  for (const Kind kind : {Kind::AllReduce, Kind::ReduceScatter}) {
    CHECK(backend->has_collective(kind, Fold::Sum, DType::Int32));
    CHECK_FALSE(backend->has_collective(kind, Fold::Max, DType::Float32));
    CHECK_FALSE(backend->has_collective(kind, Fold::Min, DType::Float64));
    CHECK_FALSE(backend->has_collective(kind, Fold::Sum, DType::Bool));
  }
}

TEST_CASE("a stalled GPU ends in an error that names the collective, and so does every later call") {
  const OnDouble fresh(2);
  const std::unique_ptr<Backend> backend = open_double(20 * impatient_seconds);
  platform().stalled_gpus = {1};
  const std::array groups{GroupCall{.owners = {0, 1}}};
  CHECK_THROWS_WITH(backend->collective(Kind::Barrier, Fold::Sum, groups, "barrier over dp"),
                    mentions("barrier over dp failed: it did not end within 1 s"));
  CHECK(platform().handles.empty());
  CHECK_THROWS_WITH(send_across(*backend, numbers({1}, DType::Int32, backend->device(0))),
                    mentions("the exchange over tp cannot run, because barrier over dp failed"));
}

TEST_CASE("a time-out ends, whichever communicator the kernel is stuck on") {
  const OnDouble fresh(3);
  const std::unique_ptr<Backend> backend = open_double(20 * impatient_seconds);
  const auto barrier = [&](const std::vector<int>& owners) {
    backend->collective(Kind::Barrier, Fold::Sum, std::array{GroupCall{.owners = owners}}, "a barrier");
  };
  // The world's communicator, and split ones that are kept before it and after it.
  const std::vector<std::vector<int>> groups{{0, 1, 2}, {0, 1}, {2, 1}};
  for (const std::vector<int>& owners : groups) barrier(owners);
  platform().stalled_gpus = {1};
  CHECK_THROWS_WITH(barrier(groups[GENERATE(1, 2)]), mentions("a barrier failed: it did not end within 1 s"));
  CHECK(platform().violation.empty());
  CHECK(platform().handles.empty());
}

TEST_CASE("an NCCL that cannot abort a group is refused, with the version that is needed") {
  const OnDouble fresh(2);
  std::string description;
  platform().nccl_version = 22105;
  CHECK_THROWS_WITH(open_double(), mentions("NCCL 2.21.5 is too old") && mentions("2.22.3 or later"));
  CHECK_FALSE(cuda::describe_backend(description));
  CHECK_THAT(description, mentions("2.22.3 or later"));
  platform().nccl_version = 22203;
  CHECK(open_double()->owner_count() == 2);
  CHECK(cuda::describe_backend(description));
  CHECK_THAT(description, mentions("NCCL 2.22.3;"));
}

TEST_CASE("an error that NCCL reports later names the collective") {
  const OnDouble fresh(2);
  const std::unique_ptr<Backend> backend = open_double();
  platform().has_remote_error = true;
  CHECK_THROWS_WITH(send_across(*backend, numbers({1}, DType::Int32, backend->device(0))),
                    "the exchange over tp failed: NCCL: remote process exited");
}

TEST_CASE("with no GPU, or no memory, the error gives the reason") {
  const OnDouble fresh;
  CHECK_THROWS_WITH(open_double()->device(0)->allocate(size_t{1} << 40U),
                    "CUDA failed while allocating 1099511627776 bytes on GPU 0: out of memory");
  OnDouble::set("SHARDSIM_DOUBLE_GPUS", 0);
  CHECK_THROWS_WITH(open_double(), "no GPU: no CUDA-capable device is detected");
  std::string description;
  CHECK_FALSE(cuda::describe_backend(description));
  CHECK_THAT(description, mentions("no GPU"));
}

TEST_CASE("a tensor may outlive its backend") {
  const OnDouble fresh;
  Tensor kept = numbers({1}, DType::Int32, open_double()->device(0));
  CHECK(platform().live_count() == 2);
  kept = {};
}

/// Makes every kind of call. What it gives back has yet to be closed.
std::pair<std::unique_ptr<Backend>, Tensors> workload() {
  std::unique_ptr<Backend> backend = open_double();
  Tensors results;
  {
    const Tensor x = numbers({1, 0}, DType::Int64, backend->device(0));
    const Tensor column = unsqueeze(cast(gather(x, 0, x), DType::Float32), 1);
    results = {column, send_across(*backend, matrix_product(column, transpose(column, 0, 1)))};
    for (const auto& [kind, received] :
         {std::pair{Kind::AllGather, 4}, {Kind::AllReduce, 2}, {Kind::ReduceScatter, 1}, {Kind::Broadcast, 2}}) {
      backend->collective(kind, Fold::Sum, std::array{call_among(*backend, {1, 0}, received)}, "a collective");
    }
  }
  // The next use of each GPU reports a failure to free.
  for (const Tensor& result : results) values_of(result);
  return {std::move(backend), std::move(results)};
}

TEST_CASE("a failure of any one call of CUDA, cuBLAS or NCCL is raised, and leaks nothing") {
  std::vector<std::string> calls;
  {
    const OnDouble fresh(2);
    platform().records_calls = true;
    const auto still_open = workload();
    calls = platform().calls;
  }
  CHECK(std::set(calls.begin(), calls.end()).size() >= 25);
  for (int64_t failing = 0; failing < std::ssize(calls); ++failing) {
    CAPTURE(failing, calls[failing]);
    const OnDouble fresh(2);
    platform().calls_until_failure = failing;
    CHECK_THROWS_AS(workload(), BackendError);
    if (calls[failing] != "cudaFreeAsync") continue;
    CHECK(platform().live_count() == 1);
    platform().heap = {};
  }
}

}  // namespace
}  // namespace shardsim::internal
