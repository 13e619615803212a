#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/nccl_calls.hpp"
#include "backends/cuda/stream.hpp"
#include "tools/gpu_order/cases.hpp"

namespace shardsim::internal::gpu_order {

/// One rank, which makes its calls as PyTorch's process groups do with eager initialisation. Each group has a
/// communicator and a stream, and waiting holds up the rank's own stream, not the host.
///
/// Nothing here has a time-out or gives back what it took: the process is ended from outside.
class NcclRank {
 public:
  NcclRank(const OrderCase& order, int rank, const ncclUniqueId& id, size_t message_bytes);

  /// Takes all the memory that the calls need, so that posting them waits for nothing but NCCL.
  void prepare(const std::vector<RankCall>& calls);
  /// Returns when NCCL has taken the last of those calls.
  void post();
  /// Returns when they have ended. Throws BackendError if they brought the wrong numbers.
  void finish();

 private:
  struct Group {
    ncclComm_t comm;
    std::shared_ptr<cuda::Stream> stream;
  };
  struct Prepared {
    RankCall call;
    /// One for each part, or null for a send.
    std::vector<std::shared_ptr<std::byte>> results;
    cudaEvent_t start = nullptr;
    cudaEvent_t end = nullptr;
  };

  void enqueue(const Prepared& prepared);
  void hold_up_for(cudaEvent_t event) const;
  void check_result(const Transmission& part, const std::byte* result) const;

  int ranks_;
  /// Each int32 of a rank's message is its rank plus one.
  size_t count_;
  std::shared_ptr<cuda::Stream> own_;
  std::shared_ptr<std::byte> message_;
  std::vector<Group> groups_;
  std::vector<Prepared> prepared_;
};

}  // namespace shardsim::internal::gpu_order
