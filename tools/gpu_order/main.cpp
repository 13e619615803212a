// Usage: shardsim_gpu_order MESSAGE_BYTES SECONDS
// Runs orders of calls on NCCL, and prints what happened beside the order check's verdict. A deadlock is confirmed if
// it lasts SECONDS or more. Exit status: 0 all agree, 1 some differ, 2 bad usage, 3 the ranks cannot start.
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "tools/gpu_order/replay.hpp"

namespace shardsim::internal::gpu_order {
namespace {

/// An order that should end is given longer, which costs time only if it does not.
constexpr double extra_seconds_to_finish = 6;
/// So that a slow machine does not confirm a deadlock, one must last this many times as long as any order that ended.
constexpr double slowness_margin = 3;

class Examiner {
 public:
  Examiner(size_t message_bytes, double seconds) : message_bytes_(message_bytes), seconds_(seconds) {}

  /// Each verdict is tried where it is likeliest to be wrong, since connecting can add a hang and cannot end one. If
  /// it is wrong there, the other way shows whether connecting is the cause.
  bool agrees(const OrderCase& order) {
    const bool is_deadlock = is_called_deadlock(order);
    const double extra_seconds = is_deadlock ? 0 : extra_seconds_to_finish;
    const ReplayOutcome outcome = run(order, is_deadlock, extra_seconds);
    const bool is_borne_out = outcome.end == (is_deadlock ? End::Hung : End::Finished);
    fmt::print("{:<8} {:<48} verdict: {:<9} NCCL: {}{}\n", is_borne_out ? "agrees" : "DIFFERS", order.name,
               is_deadlock ? "deadlock" : "passes", outcome.description,
               is_borne_out ? "" : "; " + run(order, !is_deadlock, extra_seconds).description);
    std::fflush(stdout);
    return is_borne_out;
  }

 private:
  using End = ReplayOutcome::End;

  ReplayOutcome run(const OrderCase& order, bool connects_first, double extra_seconds) {
    ReplayOutcome outcome = replay(order, {message_bytes_, seconds_ + extra_seconds, connects_first});
    if (outcome.end == End::Finished) seconds_ = std::max(seconds_, slowness_margin * outcome.seconds);
    outcome.description.insert(0, connects_first ? "once connected, " : "at first use, ");
    return outcome;
  }

  size_t message_bytes_;
  double seconds_;
};

}  // namespace
}  // namespace shardsim::internal::gpu_order

int main(int count, char** arguments) try {
  using namespace shardsim::internal::gpu_order;
  const int64_t bytes = count == 3 ? std::strtoll(arguments[1], nullptr, 10) : 0;
  const double seconds = count == 3 ? std::strtod(arguments[2], nullptr) : 0;
  if (bytes < 1 || bytes % 4 != 0 || !(seconds > 0)) {
    std::fputs("usage: shardsim_gpu_order MESSAGE_BYTES SECONDS; the bytes are a multiple of 4\n", stderr);
    return 2;
  }
  const std::vector<OrderCase> cases = order_cases();
  Examiner examiner(bytes, seconds);
  size_t agreed = 0;
  for (const OrderCase& order : cases) agreed += examiner.agrees(order) ? 1 : 0;
  fmt::print("{} of {} verdicts agree, with messages of {} bytes\n", agreed, cases.size(), bytes);
  return agreed == cases.size() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "shardsim_gpu_order: %s\n", error.what());
  return 3;
}
