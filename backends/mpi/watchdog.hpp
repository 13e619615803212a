#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

namespace shardsim::internal {

/// Ends the process, with status 3 and a message that names the call, if a call takes too long or the launcher stops
/// the job. MPI has no time-outs, some of its calls have no non-blocking form, and none can be abandoned.
/// A process has at most one.
class Watchdog {
 public:
  explicit Watchdog(double seconds);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  /// Watches until it goes out of scope.
  class Watch {
   public:
    Watch(Watchdog& watchdog, int process, std::string_view what);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

   private:
    Watchdog& watchdog_;
  };

 private:
  using Clock = std::chrono::steady_clock;

  void keep_watch();

  double seconds_;
  std::mutex mutex_;
  std::condition_variable stopped_;
  bool is_stopping_ = false;
  std::optional<Clock::time_point> started_;
  /// Of the latest call.
  std::string who_;
  std::string what_;
  std::thread thread_;
};

}  // namespace shardsim::internal
