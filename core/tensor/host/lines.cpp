#include <numeric>
#include <vector>

#include "core/tensor/element.hpp"
#include "core/tensor/functors/nary.hpp"
#include "core/tensor/host/kernels.hpp"
#include "core/tensor/host/vector_kernels.hpp"

namespace shardsim::internal::host {
namespace {

template <class T>
using Accumulator = std::conditional_t<std::is_integral_v<T>, T, double>;

/// Lines that lie side by side are folded this many at a time.
constexpr int64_t band = 256;
/// A long contiguous line is folded in this many interleaved parts, which the processor overlaps.
constexpr int64_t lanes = 8;

template <class Total, class T, class Step>
Total fold_line(const T* line, int64_t length, const Step& step) {
  Total total = line[0];
  int64_t k = 1;
  if (length >= 4 * lanes) {
    std::array<Total, lanes> parts;
    std::copy_n(line + 1, lanes, parts.begin());
    for (k += lanes; k + lanes <= length; k += lanes) {
      for (int64_t j = 0; j < lanes; ++j) parts[j] = step(parts[j], Total{line[k + j]});
    }
    for (const Total part : parts) total = step(total, part);
  }
  for (; k < length; ++k) total = step(total, Total{line[k]});
  return total;
}

template <class T, class Total, class Step>
void fold(const LineCall& call, const Tasks& tasks, const Step& step) {
  const auto* const input = reinterpret_cast<const T*>(call.input);
  auto* const output = reinterpret_cast<T*>(call.output);
  const int64_t length = call.length;
  const int64_t inner = call.inner;
  const int64_t bands = (inner + band - 1) / band;
  tasks.run(call.outer * bands, length * std::min(inner, band), [&](int64_t begin, int64_t end) {
    std::array<Total, band> totals;
    for (int64_t item = begin; item < end; ++item) {
      if (inner == 1) {
        output[item] = static_cast<T>(fold_line<Total>(input + item * length, length, step));
        continue;
      }
      const int64_t outer = item / bands;
      const int64_t start = item % bands * band;
      const int64_t width = std::min(band, inner - start);
      const T* const rows = input + outer * length * inner + start;
      for (int64_t j = 0; j < width; ++j) totals[j] = rows[j];
      for (int64_t k = 1; k < length; ++k) {
        for (int64_t j = 0; j < width; ++j) totals[j] = step(totals[j], Total{rows[k * inner + j]});
      }
      for (int64_t j = 0; j < width; ++j) output[outer * inner + start + j] = static_cast<T>(totals[j]);
    }
  });
}

/// Calls `work(input, line, start)` for each line, whose elements are at `start`, `start + inner`, ...
template <class Work>
void for_each_line(const LineCall& call, const Tasks& tasks, const Work& work) {
  tasks.run(call.outer * call.inner, call.length, [&](int64_t begin, int64_t end) {
    visit_compute_type(call.dtype, [&]<class T>(T) {
      for (int64_t line = begin; line < end; ++line) {
        work(reinterpret_cast<const T*>(call.input), line,
             line / call.inner * call.length * call.inner + line % call.inner);
      }
    });
  });
}

template <class T>
bool sorts_before(T a, T b) {
  return a < b || (functors::is_nan(b) && !functors::is_nan(a));
}

void find_extremes(const LineCall& call, bool largest, const Tasks& tasks) {
  for_each_line(call, tasks, [&]<class T>(const T* input, int64_t line, int64_t start) {
    int64_t position = 0;
    T best = input[start];
    for (int64_t k = 1; k < call.length && !functors::is_nan(best); ++k) {
      const T value = input[start + k * call.inner];
      if (largest ? value <= best : value >= best) continue;
      best = value;
      position = k;
    }
    reinterpret_cast<int64_t*>(call.output)[line] = position;
  });
}

}  // namespace

void reduce(const LineCall& call, Reducer reducer, const Tasks& tasks) {
  visit_compute_type(call.dtype, [&]<class T>(T) {
    using Total = Accumulator<T>;
    switch (reducer) {
      case Reducer::Sum:
        return fold<T, Total>(call, tasks, [](Total a, Total b) { return functors::plus(a, b); });
      case Reducer::Product:
        return fold<T, Total>(call, tasks, [](Total a, Total b) { return functors::times(a, b); });
      case Reducer::Max:
        return fold<T, T>(call, tasks, [](T a, T b) { return functors::Maximum::value(a, b); });
      case Reducer::Min:
        return fold<T, T>(call, tasks, [](T a, T b) { return functors::Minimum::value(a, b); });
      case Reducer::ArgMax:
      case Reducer::ArgMin:
        return find_extremes(call, reducer == Reducer::ArgMax, tasks);
    }
  });
}

void scan(const LineCall& call, const Tasks& tasks) {
  for_each_line(call, tasks, [&]<class T>(const T* input, int64_t /*line*/, int64_t start) {
    Accumulator<T> total = 0;
    for (int64_t k = 0, at = start; k < call.length; ++k, at += call.inner) {
      total = functors::plus<Accumulator<T>>(total, input[at]);
      reinterpret_cast<T*>(call.output)[at] = static_cast<T>(total);
    }
  });
}

void argsort(const LineCall& call, bool descending, const Tasks& tasks) {
  for_each_line(call, tasks, [&]<class T>(const T* input, int64_t /*line*/, int64_t start) {
    std::vector<int64_t> order(static_cast<size_t>(call.length));
    std::iota(order.begin(), order.end(), int64_t{0});
    std::sort(order.begin(), order.end(), [&](int64_t i, int64_t j) {
      const T a = input[start + i * call.inner];
      const T b = input[start + j * call.inner];
      if (sorts_before(a, b)) return !descending;
      return sorts_before(b, a) ? descending : i < j;
    });
    for (int64_t k = 0; k < call.length; ++k)
      reinterpret_cast<int64_t*>(call.output)[start + k * call.inner] = order[k];
  });
}

bool softmax(const LineCall& call, const Tasks& tasks) {
  if (call.dtype != DType::Float32 || call.inner != 1) return false;
  const auto row_softmax = vector_kernels().softmax;
  tasks.run(call.outer, call.length, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      row_softmax(reinterpret_cast<const float*>(call.input) + row * call.length,
                  reinterpret_cast<float*>(call.output) + row * call.length, call.length);
    }
  });
  return true;
}

}  // namespace shardsim::internal::host
