#pragma once

#include <cstdint>

namespace shardsim::internal::cli {

/// One line on standard error, if that is a terminal, which is wiped at the end. It has no colour or other escapes.
class ProgressBar {
 public:
  explicit ProgressBar(bool is_wanted);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void operator()(int64_t done, int64_t total);

 private:
  bool is_shown_;
  int64_t percent_ = -1;
};

}  // namespace shardsim::internal::cli
