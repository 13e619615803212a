#include "sim/runtime/threads.hpp"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <exception>
#include <mutex>

#ifdef SHARDSIM_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace shardsim::internal {
namespace {

/// Tells ThreadSanitizer of an order that oneTBB keeps inside its library, where it cannot be seen: whatever came
/// before a `give` comes before whatever follows a later `take`.
struct Handover {
#ifdef SHARDSIM_THREAD_SANITIZER
  void give() { __tsan_release(this); }
  void take() { __tsan_acquire(this); }
#else
  void give() {}
  void take() {}
#endif
};

}  // namespace

void parallel_for(int64_t count, const std::function<void(int64_t)>& task) {
  if (count <= 1 || thread_count() == 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::mutex mutex;
  std::exception_ptr error;
  int64_t error_index = count;
  const auto guarded = [&](int64_t i) {
    try {
      task(i);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (i > error_index) return;
      error = std::current_exception();
      error_index = i;
    }
  };
  // With one for each way, no task is put before another, so no race between them is hidden.
  Handover to_tasks;
  Handover from_tasks;
  const auto handed_over = [&](int64_t i) {
    to_tasks.take();
    guarded(i);
    from_tasks.give();
  };
  to_tasks.give();
  // Tasks are few and of unequal cost, so each is dealt alone.
  tbb::this_task_arena::isolate([&] { tbb::parallel_for(int64_t{0}, count, handed_over, tbb::simple_partitioner()); });
  from_tasks.take();
  if (error) std::rethrow_exception(error);
}

int thread_count() { return tbb::this_task_arena::max_concurrency(); }

void with_threads(int count, const std::function<void()>& action) {
  if (count == 0) {
    action();
    return;
  }
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, count);
  tbb::task_arena(count).execute(action);
}

}  // namespace shardsim::internal
