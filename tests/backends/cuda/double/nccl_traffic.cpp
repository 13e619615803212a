// NCCL's collectives, sends and receives. A letter's first line says what its call was, and must match the reader's.
#include <fmt/core.h>

#include <cstdlib>
#include <cstring>
#include <string_view>

#include "core/tensor/functors/functor.hpp"
#include "tests/backends/cuda/double/nccl_state.hpp"

using namespace cuda_double;

namespace {

using Letters = std::vector<std::string>;
using Payloads = std::vector<std::string_view>;

template <class Visitor>
auto visit_type(ncclDataType_t type, const Visitor& visitor) {
  if (type == ncclInt32) return visitor(int32_t{});
  if (type == ncclInt64) return visitor(int64_t{});
  if (type == ncclFloat32) return visitor(float{});
  if (type == ncclFloat64) return visitor(double{});
  require(type == ncclUint8, "a type that the backend has no use for");
  return visitor(uint8_t{});
}

size_t bytes_of(size_t count, ncclDataType_t type) {
  return count * visit_type(type, [](auto value) { return sizeof(value); });
}

std::string read(const void* buffer, size_t bytes, int gpu) {
  return {reinterpret_cast<const char*>(platform().heap.reach(buffer, bytes, gpu)), bytes};
}

void write(void* buffer, std::string_view bytes, int gpu) {
  std::memcpy(platform().heap.reach(buffer, bytes.size(), gpu), bytes.data(), bytes.size());
}

std::string_view payload_of(std::string_view letter, const std::string& heading) {
  require(letter.starts_with(heading), "ranks that disagree in call, count, type, reduction or root");
  return letter.substr(heading.size());
}

std::string reduced(const Payloads& payloads, ncclDataType_t type, ncclRedOp_t reduction) {
  namespace functors = shardsim::internal::functors;
  require(reduction == ncclSum || reduction == ncclProd, "a reduction that drops NaN, or scales before it sums");
  require(type != ncclUint8, "a reduction of bytes");
  std::string totals(payloads[0]);
  visit_type(type, [&]<class T>(T value) {
    for (size_t at = 0; at < totals.size(); at += sizeof(T)) {
      T total = reduction == ncclSum ? 0 : 1;
      // NCCL promises no order, and this is not the simulator's.
      for (size_t rank = payloads.size(); rank-- > 0;) {
        std::memcpy(&value, payloads[rank].data() + at, sizeof(T));
        total = reduction == ncclSum ? functors::plus(total, value) : functors::times(total, value);
      }
      std::memcpy(totals.data() + at, &total, sizeof(T));
    }
  });
  return totals;
}

ncclResult_t collective(const std::string& heading, const void* send, size_t sent_bytes, void* receive, ncclComm_t comm,
                        cudaStream_t stream, const std::function<std::string(const Payloads&)>& result) {
  const int gpu = usable(comm).gpu;
  const auto letter = [=] { return sent_bytes == 0 ? heading : heading + read(send, sent_bytes, gpu); };
  const auto finish = [=](const Letters& letters) {
    Payloads payloads;
    for (const std::string& each : letters) payloads.push_back(payload_of(each, heading));
    write(receive, result(payloads), gpu);
  };
  return submit(comm, &platform().stream(stream), among_all(comm->link, "collective", letter, finish));
}

std::string heading_of(const char* call, size_t count, ncclDataType_t type, int detail = 0) {
  return fmt::format("{} {} {} {}\n", call, count, static_cast<int>(type), detail);
}

void require_rank(ncclComm_t comm, int rank) { require(rank >= 0 && rank < usable(comm).link.size(), "a bad rank"); }

}  // namespace

ncclResult_t ncclAllReduce(const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t comm, cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    return collective(heading_of("all_reduce", count, type, reduction), send, bytes_of(count, type), receive, comm,
                      stream, [=](const Payloads& all) { return reduced(all, type, reduction); });
  });
}

ncclResult_t ncclReduceScatter(const void* send, void* receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    const size_t share = bytes_of(count, type);
    const size_t start = share * usable(comm).link.rank();
    return collective(heading_of("reduce_scatter", count, type, reduction), send, share * comm->link.size(), receive,
                      comm, stream,
                      [=](const Payloads& all) { return reduced(all, type, reduction).substr(start, share); });
  });
}

ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const auto joined = [](const Payloads& all) {
    std::string whole;
    for (const std::string_view piece : all) whole += piece;
    return whole;
  };
  return nccl_call(__func__, [&] {
    return collective(heading_of("all_gather", count, type), send, bytes_of(count, type), receive, comm, stream,
                      joined);
  });
}

ncclResult_t ncclBroadcast(const void* send, void* receive, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    require_rank(comm, root);
    return collective(heading_of("broadcast", count, type, root), send,
                      comm->link.rank() == root ? bytes_of(count, type) : 0, receive, comm, stream,
                      [root](const Payloads& all) { return std::string(all[root]); });
  });
}

// A send ends only when its receive has been posted, and the other way round. With
// SHARDSIM_DOUBLE_BUFFERS_SENDS it ends at once, as a small one may on NCCL.
ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    require_rank(comm, peer);
    const std::string heading = heading_of("message", count, type);
    const auto post = [=, gpu = comm->gpu](Link& link) {
      link.post("data", peer, heading + read(send, bytes_of(count, type), gpu));
    };
    if (std::getenv("SHARDSIM_DOUBLE_BUFFERS_SENDS") != nullptr) {
      return submit(comm, &platform().stream(stream), {post, "ready", {}, [](const Letters& /*none*/) {}});
    }
    const auto finish = [=](const Letters& letters) { payload_of(letters[0], heading); };
    return submit(comm, &platform().stream(stream), {post, "ready", {peer}, finish});
  });
}

ncclResult_t ncclRecv(void* receive, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    require_rank(comm, peer);
    const std::string heading = heading_of("message", count, type);
    const auto post = [=](Link& link) { link.post("ready", peer, heading); };
    const auto finish = [=, gpu = comm->gpu](const Letters& letters) {
      write(receive, payload_of(letters[0], heading), gpu);
    };
    return submit(comm, &platform().stream(stream), {post, "data", {peer}, finish});
  });
}
