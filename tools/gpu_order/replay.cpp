#include "tools/gpu_order/replay.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "backends/cuda/deadline.hpp"
#include "core/base/errors.hpp"
#include "tools/gpu_order/nccl_rank.hpp"

namespace shardsim::internal::gpu_order {
namespace {

constexpr int most_ranks = 4;
constexpr double seconds_to_start = 40;

enum class Phase : uint8_t { Starting, Ready, Posted, Finished };

/// In memory that all the processes share.
struct Board {
  ncclUniqueId id;
  std::atomic<bool> has_id;
  std::atomic<bool> may_start;
  std::array<std::atomic<Phase>, most_ranks> phases;
  /// By rank: why it has exited.
  std::array<std::array<char, 400>, most_ranks> errors;
};

void await_flag(const std::atomic<bool>& flag) {
  cuda::Deadline(HUGE_VAL).wait_until([&] { return flag.load(); });
}

/// On each group, a message each way between every two ranks, and an all-reduce.
std::vector<RankCall> connecting_calls(const OrderCase& order, int rank) {
  std::vector<Transmission> messages;
  for (int peer = 0; peer < order.ranks(); ++peer) {
    if (peer == rank) continue;
    messages.push_back({Transmission::Kind::Send, peer});
    messages.push_back({Transmission::Kind::Receive, peer});
  }
  std::vector<RankCall> calls;
  for (int group = 0; group < order.groups(); ++group) {
    calls.push_back({messages, group, true});
    calls.push_back({{{Transmission::Kind::AllReduce}}, group, true});
  }
  return calls;
}

[[noreturn]] void be_rank(const OrderCase& order, int rank, const ReplaySettings& settings, Board& board) {
  // Outside the block, since a stream's destructor would wait for the calls that have hung.
  std::unique_ptr<NcclRank> nccl;
  try {
    // NCCL refuses two ranks on one GPU of one host.
    setenv("NCCL_HOSTID", fmt::format("shardsim-{}", rank).c_str(), 1);
    if (rank == 0) {
      cuda::check(ncclGetUniqueId(&board.id));
      board.has_id = true;
    }
    await_flag(board.has_id);
    nccl = std::make_unique<NcclRank>(order, rank, board.id, settings.message_bytes);
    if (settings.connects_first) {
      nccl->prepare(connecting_calls(order, rank));
      nccl->post();
      nccl->finish();
    }
    nccl->prepare(order.calls_by_rank[rank]);
    board.phases[rank] = Phase::Ready;
    await_flag(board.may_start);
    nccl->post();
    board.phases[rank] = Phase::Posted;
    nccl->finish();
    board.phases[rank] = Phase::Finished;
  } catch (const std::exception& error) {
    std::string_view(error.what()).copy(board.errors[rank].data(), board.errors[rank].size() - 1);
    _exit(1);
  }
  // Its peers may yet be fetching what it sent.
  while (true) pause();
}

/// The ranks' processes, which end with it, or with this process.
class RankProcesses {
 public:
  RankProcesses() {
    void* const memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    board_ = new (memory) Board{};
  }
  RankProcesses(const RankProcesses&) = delete;
  RankProcesses& operator=(const RankProcesses&) = delete;
  ~RankProcesses() {
    for (const pid_t child : children_) kill(child, SIGKILL);
    for (const pid_t child : children_) waitpid(child, nullptr, 0);
    munmap(board_, sizeof(Board));
  }

  void start_next(const OrderCase& order, const ReplaySettings& settings) {
    const auto rank = static_cast<int>(children_.size());
    if (rank == most_ranks) throw std::logic_error("a case has too many ranks");
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      be_rank(order, rank, settings, *board_);
    }
    children_.push_back(child);
  }

  void release() { board_->may_start = true; }

  std::vector<int> ranks_in(Phase phase) const {
    std::vector<int> ranks;
    for (int rank = 0; rank < std::ssize(children_); ++rank) {
      if (board_->phases[rank] == phase) ranks.push_back(rank);
    }
    return ranks;
  }

  /// Whether all got there. It returns early if a rank has failed.
  bool await(Phase phase, double seconds) const {
    const auto are_all_there = [&] { return ranks_in(phase).size() == children_.size(); };
    cuda::Deadline(seconds).wait_until([&] { return are_all_there() || !failure().empty(); });
    return are_all_there();
  }

  /// Empty while all are alive.
  std::string failure() const {
    for (int rank = 0; rank < std::ssize(children_); ++rank) {
      siginfo_t end{};
      if (waitid(P_PID, children_[rank], &end, WEXITED | WNOHANG | WNOWAIT) != 0 || end.si_pid == 0) continue;
      return end.si_code == CLD_EXITED ? fmt::format("rank {}: {}", rank, board_->errors[rank].data())
                                       : fmt::format("rank {} died of signal {}", rank, end.si_status);
    }
    return "";
  }

 private:
  Board* board_;
  std::vector<pid_t> children_;
};

std::string describe_hang(const RankProcesses& ranks) {
  std::vector<std::string> places;
  for (const auto& [phase, place] : {std::pair{Phase::Ready, "on the host"}, {Phase::Posted, "on the GPU"}}) {
    const std::vector<int> stuck = ranks.ranks_in(phase);
    if (!stuck.empty()) places.push_back(fmt::format("{}: rank {}", place, fmt::join(stuck, ", ")));
  }
  return fmt::format("{}", fmt::join(places, "; "));
}

}  // namespace

ReplayOutcome replay(const OrderCase& order, const ReplaySettings& settings) {
  using End = ReplayOutcome::End;
  RankProcesses ranks;
  for (int rank = 0; rank < order.ranks(); ++rank) ranks.start_next(order, settings);
  if (!ranks.await(Phase::Ready, seconds_to_start)) {
    const std::string failure = ranks.failure();
    throw BackendError(fmt::format("the ranks of \"{}\" did not start: {}", order.name,
                                   failure.empty() ? fmt::format("{} s have passed", seconds_to_start) : failure));
  }

  const auto start = std::chrono::steady_clock::now();
  ranks.release();
  const bool has_finished = ranks.await(Phase::Finished, settings.patience_seconds);
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (has_finished) return {End::Finished, fmt::format("finished in {:.2f} s", seconds), seconds};
  const std::string failure = ranks.failure();
  if (!failure.empty()) return {End::Failed, fmt::format("failed ({})", failure), seconds};
  return {End::Hung, fmt::format("hung for {:.1f} s ({})", seconds, describe_hang(ranks)), seconds};
}

}  // namespace shardsim::internal::gpu_order
