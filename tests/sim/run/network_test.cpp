#include "sim/run/network.hpp"

#include <numeric>

#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

using Ended = std::vector<Network::CallId>;

std::vector<Network::Posting> one_float(Network& network, int ranks, int number, PostedCall call, double value) {
  std::vector<int> members(ranks);
  std::iota(members.begin(), members.end(), 0);
  call.group = network.group("", members, "dp");
  call.shapes = {{1}};
  call.label = {.at = "step", .source = {"train.py", 7}, .where = "at train.py:7"};
  Parcel parcel{Tensor::of({1}, DType::Float32, std::vector<Scalar>{value}), {1}};
  if (call.kind) parcel.reduction = call.reduction;
  return {{number, call, {parcel}}};
}

TEST_CASE("a running rank's collective ends when the last member posts it") {
  Network network(2, Transport::Nccl);
  const PostedCall average{.kind = CollectiveKind::AllReduce, .reduction = Reduction::Avg};
  CHECK(network.post(1, one_float(network, 2, 0, average, 1)).empty());
  CHECK_FALSE(network.has_ended({1, 0}));
  CHECK(network.post(0, one_float(network, 2, 5, average, 4)) == Ended{{0, 5}, {1, 0}});
  CHECK(network.collect({1, 0}, {}).lanes.at(0).at(0).real() == 2.5);
  CHECK(network.meetings() == 1);

  const ScenarioResult result = network.judge({false, false}, true);
  CHECK(result.passed());
  CHECK(result.traffic.at(0).bytes == 4);
  CHECK(result.timeline.lanes.size() == 2);
}

TEST_CASE("running ranks that both send first are a deadlock, unless one has been cut short") {
  Network network(2, Transport::Nccl);
  for (const int rank : {1, 0}) {
    CHECK(network.post(rank, one_float(network, 2, 0, {.is_send = true, .peer = 1 - rank}, 1)).empty());
    network.leave_waiting({rank, 0}, {.where = "at train.py:7"});
  }
  const Failure failure = network.judge({false, false}, false).failures.at(0);
  CHECK(failure.source == SourceLine{"train.py", 7});
  CHECK(failure.message.starts_with("ranks wait for each other in a cycle: 0 -> 1 -> 0\nrank 0 waits for rank 1"));
  CHECK(network.judge({false, true}, false).passed());
}

TEST_CASE("a running rank's receive from any source waits to be given the lowest sender") {
  Network network(3, Transport::Gloo);
  CHECK(network.post(0, one_float(network, 3, 0, {}, 0)).empty());
  CHECK_FALSE(network.match_any_source());
  for (const int rank : {2, 1}) network.post(rank, one_float(network, 3, 0, {.is_send = true, .peer = 0}, 10 * rank));
  CHECK(network.match_any_source() == Ended{{0, 0}, {1, 0}});
  const Network::Delivery delivery = network.collect({0, 0}, {});
  CHECK(delivery.peer == 1);
  CHECK(delivery.lanes.at(0).at(0).real() == 10);
}

TEST_CASE("a running rank cannot send more than its buffer holds") {
  Network network(2, Transport::Nccl);
  std::vector<Network::Posting> postings = one_float(network, 2, 0, {.kind = CollectiveKind::AllReduce}, 1);
  postings[0].parcels[0].is_cut = true;
  CHECK_THROWS_AS(network.post(0, postings), Refusal);
}

}  // namespace
}  // namespace shardsim::internal
