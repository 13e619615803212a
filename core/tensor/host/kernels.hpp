#pragma once

#include <algorithm>

#include "core/tensor/host_device.hpp"

namespace shardsim::internal::host {

/// Cuts work into ranges by its size alone.
class Tasks {
 public:
  /// Elements of light work that make a task worth handing to another thread.
  static constexpr int64_t grain = int64_t{1} << 16;

  /// With no function, all work stays on the calling thread.
  explicit Tasks(ParallelFor parallel_for) : parallel_for_(std::move(parallel_for)) {}

  /// Calls `work(begin, end)` over [0, count), where each item costs about `cost` elements.
  template <class Work>
  void run(int64_t count, int64_t cost, const Work& work) const {
    if (!parallel_for_ || count == 1 || (cost < grain && count < grain && count * cost <= grain)) return work(0, count);
    const int64_t step = std::max<int64_t>(grain / cost, 1);
    parallel_for_((count + step - 1) / step,
                  [&](int64_t task) { work(task * step, std::min(count, (task + 1) * step)); });
  }

 private:
  ParallelFor parallel_for_;
};

// See Device.
void map(const MapCall& call, const Tasks& tasks);
/// A map of `Copy` between views of one dtype.
void copy(const MapCall& call, const Tasks& tasks);
bool is_identical(const MapCall& call, const Tasks& tasks);
void reduce(const LineCall& call, Reducer reducer, const Tasks& tasks);
void scan(const LineCall& call, const Tasks& tasks);
void argsort(const LineCall& call, bool descending, const Tasks& tasks);
bool softmax(const LineCall& call, const Tasks& tasks);
void matmul(const MatmulCall& call, const Tasks& tasks);
void gather(const IndexCall& call, const Tasks& tasks);
void scatter_add(const IndexCall& call);

}  // namespace shardsim::internal::host
