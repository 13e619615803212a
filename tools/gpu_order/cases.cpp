#include "tools/gpu_order/cases.hpp"

#include <algorithm>
#include <functional>

namespace shardsim::internal::gpu_order {
namespace {

using RankCalls = std::vector<RankCall>;

Transmission to(int peer) { return {Transmission::Kind::Send, peer}; }
Transmission from(int peer) { return {Transmission::Kind::Receive, peer}; }
constexpr Transmission sum{Transmission::Kind::AllReduce};

RankCall post(Transmission part, int group = 0) { return {{part}, group}; }
RankCall block_on(Transmission part, int group = 0) { return {{part}, group, true}; }
RankCall batch(std::vector<Transmission> parts) { return {std::move(parts)}; }
RankCall wait_for_all() { return {}; }

struct RingPlace {
  int rank;
  int next;
  int previous;
};

OrderCase ring(std::string name, int ranks, const std::function<RankCalls(RingPlace)>& calls_at) {
  OrderCase order{std::move(name), std::vector<RankCalls>(ranks)};
  for (int rank = 0; rank < ranks; ++rank) {
    order.calls_by_rank[rank] = calls_at({rank, (rank + 1) % ranks, (rank + ranks - 1) % ranks});
  }
  return order;
}

}  // namespace

int OrderCase::groups() const {
  int highest = 0;
  for (const RankCalls& calls : calls_by_rank) {
    for (const RankCall& call : calls) highest = std::max(highest, call.group);
  }
  return highest + 1;
}

std::vector<OrderCase> order_cases() {
  return {
      {"one sends first, the other receives first",
       {{post(to(1)), post(from(1)), wait_for_all()}, {post(from(0)), post(to(0)), wait_for_all()}}},
      {"both send first", {{post(to(1)), post(from(1)), wait_for_all()}, {post(to(0)), post(from(0)), wait_for_all()}}},
      {"both receive first",
       {{post(from(1)), post(to(1)), wait_for_all()}, {post(from(0)), post(to(0)), wait_for_all()}}},
      {"both send first, in one batch",
       {{batch({to(1), from(1)}), wait_for_all()}, {batch({to(0), from(0)}), wait_for_all()}}},
      ring("a batch of sends, then one of receives", 3,
           [](RingPlace at) {
             return RankCalls{batch({to(at.next), to(at.previous)}), batch({from(at.next), from(at.previous)}),
                              wait_for_all()};
           }),
      ring("a ring of blocking sends", 4,
           [](RingPlace at) { return RankCalls{block_on(to(at.next)), block_on(from(at.previous))}; }),
      ring("a ring whose odd ranks receive first", 4,
           [](RingPlace at) {
             RankCalls calls{block_on(to(at.next)), block_on(from(at.previous))};
             if (at.rank % 2 == 1) std::ranges::reverse(calls);
             return calls;
           }),
      ring("a ring of batches", 4,
           [](RingPlace at) { return RankCalls{batch({from(at.previous), to(at.next)}), wait_for_all()}; }),
      {"a message and an all-reduce, in one order",
       {{post(sum), post(to(1)), wait_for_all()}, {post(sum), post(from(0)), wait_for_all()}}},
      {"a message and an all-reduce, in opposite orders",
       {{post(to(1)), post(sum), wait_for_all()}, {post(sum), post(from(0)), wait_for_all()}}},
      {"one all-reduce, on two groups of the same ranks", {{block_on(sum, 0)}, {block_on(sum, 1)}}},
      {"two groups in opposite orders, blocking",
       {{block_on(sum, 0), block_on(sum, 1)}, {block_on(sum, 1), block_on(sum, 0)}}},
      {"two groups in opposite orders, asynchronous",
       {{post(sum, 0), post(sum, 1), wait_for_all()}, {post(sum, 1), post(sum, 0), wait_for_all()}}},
      {"both send first, on a group for each direction",
       {{post(to(1), 0), post(from(1), 1), wait_for_all()}, {post(to(0), 1), post(from(0), 0), wait_for_all()}}},
      {"a batch that meets single calls",
       {{batch({to(1), from(1)}), wait_for_all()}, {post(to(0)), post(from(0)), wait_for_all()}}},
  };
}

}  // namespace shardsim::internal::gpu_order
