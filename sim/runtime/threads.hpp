#pragma once

#include <cstdint>
#include <functional>

namespace shardsim::internal {

/// Runs `task(i)` for every i in [0, count) on the shared threads. If some throw, the lowest i's exception is rethrown,
/// so that an error does not depend on timing. A thread that waits here takes up no unrelated work.
void parallel_for(int64_t count, const std::function<void(int64_t)>& task);

/// How many tasks may run at once.
int thread_count();

/// Runs `action` with `count` threads for its parallel loops; 0 means one for each core.
void with_threads(int count, const std::function<void()>& action);

}  // namespace shardsim::internal
