#include "tools/gpu_order/nccl_rank.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include "backends/cuda/deadline.hpp"
#include "backends/cuda/status.hpp"

namespace shardsim::internal::gpu_order {
namespace {

using cuda::check;

template <class Predicate>
void poll_until(const Predicate& is_done) {
  cuda::Deadline(HUGE_VAL).wait_until(is_done);
}

bool has_settled(ncclComm_t comm) { return cuda::is_settled(std::span(&comm, 1)); }

int gpu_of(int rank) {
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus), "counting the GPUs");
  return rank % gpus;
}

ncclComm_t split_off_all(ncclComm_t world, int rank) {
  ncclConfig_t config = cuda::non_blocking();
  ncclComm_t child = nullptr;
  cuda::as_group([&] { check(ncclCommSplit(world, 0, rank, &child, &config)); });
  poll_until([&] { return has_settled(world) && std::atomic_ref(child).load() != nullptr && has_settled(child); });
  return child;
}

}  // namespace

NcclRank::NcclRank(const OrderCase& order, int rank, const ncclUniqueId& id, size_t message_bytes)
    : ranks_(order.ranks()),
      count_(message_bytes / sizeof(int32_t)),
      own_(std::make_shared<cuda::Stream>(gpu_of(rank))),
      message_(own_->allocate(message_bytes)) {
  own_->copy(message_.get(), std::vector<int32_t>(count_, rank + 1).data(), message_bytes, cudaMemcpyHostToDevice);
  ncclConfig_t config = cuda::non_blocking();
  ncclComm_t world = nullptr;
  cuda::as_group([&] { check(ncclCommInitRankConfig(&world, ranks_, id, rank, &config)); });
  poll_until([&] { return has_settled(world); });
  groups_.reserve(order.groups());
  for (int group = 0; group < order.groups(); ++group) {
    groups_.push_back({group == 0 ? world : split_off_all(world, rank), std::make_shared<cuda::Stream>(gpu_of(rank))});
  }
}

void NcclRank::prepare(const std::vector<RankCall>& calls) {
  prepared_.assign(calls.size(), {});
  for (size_t index = 0; index < calls.size(); ++index) {
    Prepared& prepared = prepared_[index];
    prepared.call = calls[index];
    for (const Transmission& part : prepared.call.parts) {
      const bool is_send = part.kind == Transmission::Kind::Send;
      prepared.results.push_back(is_send ? nullptr : own_->allocate(count_ * sizeof(int32_t)));
    }
    for (cudaEvent_t* event : {&prepared.start, &prepared.end}) {
      check(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "creating an event");
    }
  }
  poll_until([&] { return own_->is_idle(); });
}

void NcclRank::post() {
  std::vector<cudaEvent_t> pending;
  for (const Prepared& prepared : prepared_) {
    if (prepared.call.parts.empty()) {
      for (cudaEvent_t event : std::exchange(pending, {})) hold_up_for(event);
      continue;
    }
    enqueue(prepared);
    if (prepared.call.blocks) {
      hold_up_for(prepared.end);
    } else {
      pending.push_back(prepared.end);
    }
  }
}

void NcclRank::finish() {
  const auto is_idle = [](const Group& group) { return has_settled(group.comm) && group.stream->is_idle(); };
  poll_until([&] { return std::ranges::all_of(groups_, is_idle) && own_->is_idle(); });
  for (const Prepared& prepared : prepared_) {
    for (size_t part = 0; part < prepared.results.size(); ++part) {
      if (prepared.results[part]) check_result(prepared.call.parts[part], prepared.results[part].get());
    }
  }
}

void NcclRank::enqueue(const Prepared& prepared) {
  ncclComm_t comm = groups_[prepared.call.group].comm;
  cudaStream_t stream = groups_[prepared.call.group].stream->use();
  check(cudaEventRecord(prepared.start, own_->use()), "recording an event");
  check(cudaStreamWaitEvent(stream, prepared.start, 0), "waiting for an event");
  cuda::as_group([&] {
    for (size_t index = 0; index < prepared.results.size(); ++index) {
      const Transmission& part = prepared.call.parts[index];
      std::byte* const result = prepared.results[index].get();
      if (part.kind == Transmission::Kind::Send) {
        check(ncclSend(message_.get(), count_, ncclInt32, part.peer, comm, stream));
      } else if (part.kind == Transmission::Kind::Receive) {
        check(ncclRecv(result, count_, ncclInt32, part.peer, comm, stream));
      } else {
        check(ncclAllReduce(message_.get(), result, count_, ncclInt32, ncclSum, comm, stream));
      }
    }
  });
  poll_until([&] { return has_settled(comm); });
  check(cudaEventRecord(prepared.end, stream), "recording an event");
}

void NcclRank::hold_up_for(cudaEvent_t event) const {
  check(cudaStreamWaitEvent(own_->use(), event, 0), "waiting for an event");
}

void NcclRank::check_result(const Transmission& part, const std::byte* result) const {
  const int32_t wanted = part.kind == Transmission::Kind::Receive ? part.peer + 1 : ranks_ * (ranks_ + 1) / 2;
  std::vector<int32_t> got(count_);
  own_->download(got.data(), result, count_ * sizeof(int32_t));
  const auto wrong = std::ranges::find_if(got, [&](int32_t value) { return value != wanted; });
  if (wrong == got.end()) return;
  throw BackendError(fmt::format("element {} of a result is {}, not {}", wrong - got.begin(), *wrong, wanted));
}

}  // namespace shardsim::internal::gpu_order
