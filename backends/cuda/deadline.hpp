#pragma once

#include <chrono>
#include <thread>

namespace shardsim::internal::cuda {

class Deadline {
 public:
  explicit Deadline(double seconds) : seconds_(seconds) {}

  double seconds() const { return seconds_; }

  /// Asks `is_done` until it is, or until the time is up, which gives false. Most waits are a few microseconds long,
  /// so it sleeps only once this one has proved not to be.
  template <class Predicate>
  bool wait_until(const Predicate& is_done) const {
    constexpr double spinning_seconds = 0.002;
    while (!is_done()) {
      const double waited = std::chrono::duration<double>(Clock::now() - start_).count();
      if (waited >= seconds_) return false;
      if (waited > spinning_seconds) std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;

  double seconds_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace shardsim::internal::cuda
