#include "tools/cli/progress_bar.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <utility>

#include "tools/cli/output.hpp"

namespace shardsim::internal::cli {
namespace {

constexpr int64_t cells = 24;

std::string line_at(int64_t percent) {
  return fmt::format("checking [{:<{}}] {:3}%", std::string(percent * cells / 100, '#'), cells, percent);
}

}  // namespace

ProgressBar::ProgressBar(bool is_wanted) : is_shown_(is_wanted && is_terminal(STDERR_FILENO)) {}

ProgressBar::~ProgressBar() {
  if (percent_ >= 0) write_to_stderr("\r" + std::string(line_at(percent_).size(), ' ') + "\r");
}

void ProgressBar::operator()(int64_t done, int64_t total) {
  const int64_t percent = 100 * done / total;
  if (is_shown_ && std::exchange(percent_, percent) != percent) write_to_stderr("\r" + line_at(percent));
}

}  // namespace shardsim::internal::cli
