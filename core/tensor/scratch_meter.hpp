#pragma once

#include <algorithm>
#include <utility>

namespace shardsim::internal {

/// While it lives, it learns the size of the largest abstract tensor that its thread makes. Around an op's shape
/// inference, that shows what the op will allocate besides its results, such as the scores of attention.
class ScratchMeter {
 public:
  ScratchMeter() : outer_(std::exchange(current_, this)) {}
  ScratchMeter(const ScratchMeter&) = delete;
  ScratchMeter& operator=(const ScratchMeter&) = delete;
  ~ScratchMeter() { current_ = outer_; }

  static void note(double bytes) {
    if (current_ != nullptr) current_->largest_bytes_ = std::max(current_->largest_bytes_, bytes);
  }
  double largest_bytes() const { return largest_bytes_; }

 private:
  static inline thread_local ScratchMeter* current_ = nullptr;
  ScratchMeter* outer_;
  double largest_bytes_ = 0;
};

}  // namespace shardsim::internal
