#include <numeric>
#include <stdexcept>
#include <utility>

#include "sim/judges/order/posted_calls.hpp"
#include "tools/gpu_order/cases.hpp"

namespace shardsim::internal::gpu_order {
namespace {

void post_calls(PostedCode& code, int rank, const std::vector<RankCall>& calls) {
  std::vector<int> pending;
  for (size_t index = 0; index < calls.size(); ++index) {
    const RankCall& call = calls[index];
    if (call.parts.empty()) {
      for (const int posted : std::exchange(pending, {})) code.wait(rank, posted, {});
    }
    for (const Transmission& part : call.parts) {
      PostedCall posted{.group = call.group, .shapes = {Dims{1}}};
      if (part.kind == Transmission::Kind::AllReduce) {
        posted.kind = CollectiveKind::AllReduce;
      } else {
        posted.is_send = part.kind == Transmission::Kind::Send;
        posted.peer = part.peer;
        if (call.parts.size() > 1) posted.batch = std::to_string(index);
      }
      const int instruction = code.post(rank, posted, call.blocks);
      if (!call.blocks) pending.push_back(instruction);
    }
  }
}

}  // namespace

bool is_called_deadlock(const OrderCase& order) {
  std::vector<PostedGroup> groups(order.groups(), {std::vector<int>(order.ranks())});
  for (int index = 0; index < order.groups(); ++index) {
    std::iota(groups[index].members.begin(), groups[index].members.end(), 0);
    groups[index].title = std::to_string(index);
  }
  PostedCode code(order.ranks(), Transport::Nccl, groups);
  for (int rank = 0; rank < order.ranks(); ++rank) post_calls(code, rank, order.calls_by_rank[rank]);
  const std::optional<Failure> failure = check_order(code.code(), code.steps(), true, Transport::Nccl).failure;
  // Calls that meet and disagree are undefined on NCCL, so nothing could be learned from them.
  if (failure && failure->kind != FailureKind::Deadlock) throw std::logic_error(failure->message);
  return failure.has_value();
}

}  // namespace shardsim::internal::gpu_order
