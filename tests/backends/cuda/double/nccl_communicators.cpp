// NCCL's groups, and the life of its communicators.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <sstream>
#include <utility>

#include "tests/backends/cuda/double/nccl_state.hpp"

namespace cuda_double {
namespace {

/// The meetings of one communicator in one group. They all go on at once.
class Batch {
 public:
  cudaStream_t stream = nullptr;
  std::vector<Meeting> meetings;

  bool advance(Link& link) {
    if (!has_posted_) post(link);
    bool is_complete = true;
    for (std::vector<Awaited>& letters : awaited_) {
      for (auto& [ticket, letter] : letters) {
        if (!letter) letter = Link::collect(ticket);
        is_complete = is_complete && letter.has_value();
      }
    }
    for (size_t i = 0; is_complete && i < meetings.size(); ++i) {
      std::vector<std::string> letters;
      for (Awaited& each : awaited_[i]) letters.push_back(std::move(*each.letter));
      meetings[i].finish(letters);
    }
    return is_complete;
  }

 private:
  struct Awaited {
    std::string ticket;
    std::optional<std::string> letter;
  };

  void post(Link& link) {
    has_posted_ = true;
    for (const Meeting& meeting : meetings) {
      meeting.post(link);
      std::vector<Awaited>& letters = awaited_.emplace_back();
      for (const int source : meeting.sources) letters.push_back({link.expect(meeting.channel, source)});
    }
  }

  bool has_posted_ = false;
  std::vector<std::vector<Awaited>> awaited_;
};

struct Group {
  int depth = 0;
  std::map<std::shared_ptr<ncclComm>, Batch> batches;
  /// Those of the communicators that were aborted in it.
  std::set<int> gpus_to_free_on;
};

Group& open_group() {
  thread_local Group group;
  return group;
}

std::vector<std::weak_ptr<ncclComm>>& all_communicators() {
  static auto* const all = new std::vector<std::weak_ptr<ncclComm>>;
  return *all;
}

ncclComm_t make_communicator(int gpu, Link link) {
  const auto comm = std::make_shared<ncclComm>(gpu, std::move(link));
  std::erase_if(all_communicators(), [](const auto& other) { return other.expired(); });
  all_communicators().push_back(comm);
  platform().handles[comm.get()] = comm;
  return comm.get();
}

ncclComm& existing(ncclComm_t comm) {
  require(platform().handles.contains(comm), "a communicator that does not exist");
  return *comm;
}

/// Even the launch is left to the background, so a stream looks idle until the communicator has been polled.
void start(ncclComm& comm, Batch batch) {
  comm.is_in_progress = true;
  comm.has_been_polled = false;
  if (batch.stream == nullptr) {
    comm.background = [&comm, batch = std::move(batch)]() mutable { return batch.advance(comm.link); };
    return;
  }
  comm.background = [&comm, batch = std::move(batch)] {
    batch.stream->queue.emplace_back([held = comm.shared_from_this(), queued = batch]() mutable {
      return held->is_aborted || (!platform().stalled_gpus.contains(held->gpu) && queued.advance(held->link));
    });
    return true;
  };
}

void run_background() {
  for (const std::weak_ptr<ncclComm>& each : std::vector(all_communicators())) {
    const std::shared_ptr<ncclComm> comm = each.lock();
    if (comm && comm->background && comm->has_been_polled && comm->background()) comm->background = nullptr;
  }
}

/// An abort ends by freeing memory, which waits for every kernel on the GPU, whatever its communicator.
void free_after_abort(int gpu) {
  platform().drain();
  for (const auto& [handle, stream] : platform().streams) {
    require(stream->gpu != gpu || stream->queue.empty(),
            "an abort that would wait for ever for a kernel of another communicator");
  }
}

std::string variable(const char* name) {
  const char* const text = std::getenv(name);
  return text != nullptr ? text : "";
}

/// Writes the few lines of NCCL's log that tools/gpu_check.sh looks for.
void log_line(std::string_view line) {
  std::string file = variable("NCCL_DEBUG_FILE");
  if (file.empty() || variable("NCCL_DEBUG") != "INFO") return;
  if (const size_t at = file.find("%p"); at != std::string::npos) file.replace(at, 2, std::to_string(getpid()));
  std::ofstream(file, std::ios::app) << "the double: " << line << '\n';
}

void require_non_blocking(const ncclConfig_t* config) {
  require(config != nullptr && config->blocking == 0, "a blocking communicator, which has no time-out");
}

void split_off(ncclComm& parent, int color, const std::vector<std::string>& choices, ncclComm_t* child) {
  const std::string name = fmt::format("{}.{}.{}", parent.link.name(), parent.splits++, color);
  if (color == NCCL_SPLIT_NOCOLOR) return;
  std::set<std::pair<int, int>> keys_and_ranks;
  for (int rank = 0; rank < parent.link.size(); ++rank) {
    int its_color = 0;
    int its_key = 0;
    std::istringstream(choices[rank]) >> its_color >> its_key;
    if (its_color == color) keys_and_ranks.emplace(its_key, rank);
  }
  std::vector<std::string> addresses;
  int place = 0;
  for (const auto& [key, rank] : keys_and_ranks) {
    if (rank == parent.link.rank()) place = static_cast<int>(addresses.size());
    addresses.push_back(parent.link.addresses()[rank]);
  }
  *child = make_communicator(parent.gpu, Link(name, std::move(addresses), place));
  start(**child, {});
  log_line("ncclCommSplit - Init COMPLETE");
}

}  // namespace

ncclComm& usable(ncclComm_t comm) {
  require(!existing(comm).is_in_progress, "a call on a communicator that is in progress");
  require(!comm->is_finalized, "a call on a finalized communicator");
  return *comm;
}

ncclResult_t submit(ncclComm_t comm, cudaStream_t stream, Meeting meeting) {
  require(open_group().depth > 0, "a call outside a group");
  require(stream == nullptr || platform().stream(stream).gpu == comm->gpu, "a stream of another GPU");
  Batch& batch = open_group().batches[comm->shared_from_this()];
  require(batch.meetings.empty() || batch.stream == stream, "two streams for one communicator in one group");
  batch.stream = stream;
  batch.meetings.push_back(std::move(meeting));
  return ncclSuccess;
}

Meeting among_all(const Link& link, const std::string& channel, std::function<std::string()> letter,
                  std::function<void(const std::vector<std::string>&)> finish) {
  std::vector<int> ranks(link.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  const auto post = [channel, letter = std::move(letter)](Link& own) {
    const std::string text = letter();
    for (int peer = 0; peer < own.size(); ++peer) own.post(channel, peer, text);
  };
  return {post, channel, std::move(ranks), std::move(finish)};
}

}  // namespace cuda_double

using namespace cuda_double;

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited" : cudaGetErrorString(cudaErrorUnknown);
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetVersion(int* version) {
  return nccl_call(__func__, [&] { *version = platform().nccl_version.value_or(NCCL_VERSION_CODE); });
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return nccl_call(__func__, [&] {
    const std::string name = Link::unique_name();
    require(name.size() < sizeof(id->internal), "a temporary folder whose path is too long");
    *id = {};
    name.copy(id->internal, name.size());
  });
}

ncclResult_t ncclGroupStart() {
  return nccl_call(__func__, [] { ++open_group().depth; });
}

ncclResult_t ncclGroupEnd() {
  // A group is closed even by an end that fails.
  Group ended = std::exchange(open_group(), {});
  return nccl_call(__func__, [&] {
    require(ended.depth == 1, "group starts and ends that do not pair up");
    for (auto& [comm, batch] : ended.batches) start(*comm, std::move(batch));
    for (const int gpu : ended.gpus_to_free_on) free_after_abort(gpu);
    return ended.batches.empty() ? ncclSuccess : ncclInProgress;
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return nccl_call(__func__, [&] {
    require_non_blocking(config);
    require(id.internal[0] != '\0' && rank >= 0 && rank < size, "a bad id or rank");
    std::vector<std::string> addresses(size);
    for (int peer = 0; peer < size; ++peer) addresses[peer] = fmt::format("{}@{}", id.internal, peer);
    *comm = make_communicator(Platform::current_gpu(), Link(id.internal, std::move(addresses), rank));
    const auto refuse_sharing = [rank](const std::vector<std::string>& gpus) {
      require(std::ranges::count(gpus, gpus[rank]) == 1, "two ranks on one GPU");
      if (gpus.size() > 1 && !variable("NCCL_HOSTID").empty()) log_line("via NET/Socket");
    };
    const auto own_gpu = [gpu = Platform::current_gpu()] { return fmt::format("{} {}", variable("NCCL_HOSTID"), gpu); };
    return submit(*comm, nullptr, among_all((*comm)->link, "init", own_gpu, refuse_sharing));
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child, ncclConfig_t* config) {
  return nccl_call(__func__, [&] {
    require_non_blocking(config);
    *child = nullptr;
    const auto choice = [=] { return fmt::format("{} {}", color, key); };
    const auto finish = [=](const std::vector<std::string>& choices) { split_off(*comm, color, choices, child); };
    return submit(comm, nullptr, among_all(usable(comm).link, "split", choice, finish));
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return nccl_call(__func__, [&] {
    require(open_group().depth == 0, "a poll inside a group");
    if (std::exchange(existing(comm).has_been_polled, true)) run_background();
    comm->is_in_progress = comm->background != nullptr;
    *state = comm->is_in_progress ? ncclInProgress : ncclSuccess;
    if (platform().has_remote_error) *state = ncclRemoteError;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return nccl_call(__func__, [&] {
    usable(comm).is_finalized = true;
    start(*comm, {});
    return ncclInProgress;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return nccl_call(__func__, [&] {
    require(existing(comm).is_finalized && !comm->is_in_progress, "a destroy that would block");
    platform().handles.erase(comm);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return nccl_call(__func__, [&] {
    existing(comm).is_aborted = true;
    comm->background = nullptr;
    const int gpu = comm->gpu;
    platform().handles.erase(comm);
    if (open_group().depth == 0) return free_after_abort(gpu);
    open_group().gpus_to_free_on.insert(gpu);
  });
}
