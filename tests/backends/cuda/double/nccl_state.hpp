#pragma once

#include <nccl.h>

#include "tests/backends/cuda/double/link.hpp"
#include "tests/backends/cuda/double/platform.hpp"

namespace cuda_double {

/// One NCCL call of one rank: it posts letters, waits for one from each of `sources`, and acts on them.
struct Meeting {
  std::function<void(Link& link)> post;
  std::string channel;
  std::vector<int> sources;
  std::function<void(const std::vector<std::string>& letters)> finish;
};

template <class Action>
ncclResult_t nccl_call(const char* name, const Action& action) {
  return platform().call(name, ncclSystemError, action);
}

/// Refuses a communicator that does not exist, is closing, or has yet to report the end of its last call.
ncclComm& usable(ncclComm_t comm);

/// Adds a meeting to the open group. With a stream, it takes place there; without, in NCCL's own threads.
ncclResult_t submit(ncclComm_t comm, cudaStream_t stream, Meeting meeting);

/// A meeting in which every rank gives `letter()` to every rank.
Meeting among_all(const Link& link, const std::string& channel, std::function<std::string()> letter,
                  std::function<void(const std::vector<std::string>& letters)> finish);

}  // namespace cuda_double

struct ncclComm : std::enable_shared_from_this<ncclComm> {
  ncclComm(int gpu, cuda_double::Link link) : gpu(gpu), link(std::move(link)) {}

  int gpu;
  cuda_double::Link link;
  int splits = 0;
  bool is_finalized = false;
  bool is_aborted = false;
  /// What NCCL's threads have yet to do; it gives whether it has finished.
  std::function<bool()> background;
  /// From the end of a group until ncclCommGetAsyncError has reported success.
  bool is_in_progress = false;
  bool has_been_polled = false;
};
