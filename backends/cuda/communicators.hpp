#pragma once

#include <nccl.h>

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/deadline.hpp"
#include "backends/cuda/job.hpp"
#include "backends/cuda/nccl_calls.hpp"
#include "backends/cuda/stream.hpp"

namespace shardsim::internal::cuda {

/// Disjoint groups of owners, each in its own order.
using Grouping = std::vector<std::vector<int>>;

/// The NCCL communicators of this process's GPUs. NCCL has no time-out, so they are non-blocking, and every call is
/// polled to its end. The first failure aborts them all, and each later call repeats it.
class Communicators {
 public:
  /// An owner's end of a communicator.
  struct End {
    ncclComm_t comm;
    cudaStream_t stream;
  };
  /// Gives the end of an owner in this process, and makes its GPU current.
  using Ends = std::function<End(int owner)>;

  /// `streams` has one entry for each owner, which is null for those in other processes.
  Communicators(std::vector<Stream*> streams, const Job& job, double timeout_seconds);
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;
  ~Communicators();

  /// One group of all owners, in order.
  const Grouping& everyone() const { return everyone_; }

  /// Makes NCCL calls, as one NCCL group, and returns when they are done. The first use of a grouping involves every
  /// process. Throws a BackendError that names `what`.
  void run(const Grouping& grouping, std::string_view what, const std::function<void(const Ends&)>& calls);

 private:
  /// By owner; null for those in other processes or in no group. NCCL fills it in from its own threads.
  using Family = std::vector<ncclComm_t>;

  void for_each_local(const std::function<void(int owner)>& visit) const;
  const Family& family_for(const Grouping& grouping, const Deadline& deadline);
  void guarded(std::string_view what, const std::function<void(const Deadline&)>& action);
  void close(const Deadline& deadline);
  void abort();

  std::vector<Stream*> streams_;
  double timeout_seconds_;
  Grouping everyone_;
  std::map<Grouping, Family> families_;
  std::string failure_;
  std::mutex mutex_;
};

}  // namespace shardsim::internal::cuda
