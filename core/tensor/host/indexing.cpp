#include <atomic>
#include <stdexcept>

#include "core/tensor/element.hpp"
#include "core/tensor/functors/functor.hpp"
#include "core/tensor/host/cursor.hpp"
#include "core/tensor/host/kernels.hpp"

namespace shardsim::internal::host {
namespace {

/// Calls `pair(values, table, count)` for the runs in [begin, end) that share one index, which it checks.
template <class T, class Pair>
void for_each_pair(const IndexCall& call, int64_t begin, int64_t end, const Pair& pair) {
  for (Cursor cursor(call.extent, begin, end); !cursor.done(); cursor.next()) {
    const int64_t* const indices = cursor.start<int64_t>(call.index);
    const int64_t values = cursor.offset(call.values);
    const int64_t table = cursor.offset(call.table);
    const int64_t length = cursor.length();
    const int64_t shared = cursor.step(call.index) == 0 ? length : 1;
    for (int64_t i = 0; i < length; i += shared) {
      const int64_t index = indices[i * cursor.step(call.index)];
      if (index < 0 || index >= call.table_size) refuse_index(index, call.table_size);
      pair(reinterpret_cast<T*>(call.values.data) + (values + i * cursor.step(call.values)),
           reinterpret_cast<T*>(call.table.data) + (table + i * cursor.step(call.table) + index * call.table_stride),
           shared);
    }
  }
}

int64_t inner_step(const IndexCall& call, const View& view) { return view.strides[call.extent.ndim - 1]; }

void gather_range(const IndexCall& call, int64_t begin, int64_t end) {
  visit_width(call.table.dtype, [&]<class Word>(Word) {
    for_each_pair<Word>(call, begin, end, [&](Word* values, const Word* table, int64_t count) {
      if (count == 1) {
        std::memcpy(values, table, sizeof(Word));
      } else {
        copy_run(values, inner_step(call, call.values), table, inner_step(call, call.table), count);
      }
    });
  });
}

}  // namespace

void gather(const IndexCall& call, const Tasks& tasks) {
  std::atomic<bool> refused = false;
  tasks.run(call.extent.count, 1, [&](int64_t begin, int64_t end) {
    if (end - begin == call.extent.count) return gather_range(call, begin, end);
    try {
      gather_range(call, begin, end);
    } catch (const std::runtime_error&) {
      refused = true;
    }
  });
  // Again on this thread, so that the refusal names the first bad index whichever task met one first.
  if (refused) gather_range(call, 0, call.extent.count);
}

// On one thread: indices may repeat, and the order of the additions must be fixed.
void scatter_add(const IndexCall& call) {
  const int64_t value_step = inner_step(call, call.values);
  const int64_t table_step = inner_step(call, call.table);
  visit_compute_type(call.table.dtype, [&]<class T>(T) {
    for_each_pair<T>(call, 0, call.extent.count, [&](const T* values, T* table, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        table[i * table_step] = functors::plus(table[i * table_step], values[i * value_step]);
      }
    });
  });
}

}  // namespace shardsim::internal::host
