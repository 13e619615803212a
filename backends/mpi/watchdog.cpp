#include "backends/mpi/watchdog.hpp"

#include <fmt/core.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace shardsim::internal {
namespace {

constexpr int backend_failed = 3;
constexpr std::chrono::milliseconds patrol_interval(50);

std::atomic<bool> is_told_to_stop = false;

extern "C" void note_termination(int /*signal*/) { is_told_to_stop = true; }

[[noreturn]] void give_up(const std::string& message) {
  fmt::print(stderr, "shardsim: {}\n", message);
  std::_Exit(backend_failed);
}

}  // namespace

Watchdog::Watchdog(double seconds) : seconds_(seconds), thread_([this] { keep_watch(); }) {
  std::signal(SIGTERM, note_termination);
}

Watchdog::~Watchdog() {
  std::signal(SIGTERM, SIG_DFL);
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  stopped_.notify_one();
  thread_.join();
}

void Watchdog::keep_watch() {
  std::unique_lock lock(mutex_);
  while (!stopped_.wait_for(lock, patrol_interval, [&] { return is_stopping_; })) {
    if (is_told_to_stop) {
      give_up(fmt::format("{} was stopped {} {}; a peer may have died", who_, started_ ? "in" : "after", what_));
    }
    if (started_ && std::chrono::duration<double>(Clock::now() - *started_).count() > seconds_) {
      give_up(fmt::format("{} waited over {} s in {}: a peer has died or stalled, or needs a longer --timeout", who_,
                          seconds_, what_));
    }
  }
}

Watchdog::Watch::Watch(Watchdog& watchdog, int process, std::string_view what) : watchdog_(watchdog) {
  const std::lock_guard lock(watchdog_.mutex_);
  watchdog_.started_ = Clock::now();
  watchdog_.who_ = process < 0 ? "this process" : fmt::format("process {}", process);
  watchdog_.what_ = what;
}

Watchdog::Watch::~Watch() {
  const std::lock_guard lock(watchdog_.mutex_);
  watchdog_.started_.reset();
}

}  // namespace shardsim::internal
