#pragma once

#include "backends/cuda/kernels/access.hpp"
#include "core/tensor/functors/nary.hpp"

// Work along lines. `Total` is double for floats and int64_t for integers. A long line is cut into parts, one a
// thread, and the parts' results are the lines of the next launch.
namespace shardsim::internal::cuda {

/// One thread's share of a line: the positions `first`, `first + step`, ... below `end`.
struct Part {
  int64_t first;
  int64_t end;
  int64_t step;
  /// The line's coordinates.
  int64_t outer;
  int64_t inner;
};

/// Cuts each line of a LineCall into parts, numbered as the elements of [outer, parts, inner].
struct Parts {
  static constexpr int64_t longest = 64;

  int64_t outer;
  int64_t length;
  int64_t inner;
  /// Interleaved parts let neighbouring threads read neighbouring elements. A scan needs unbroken ones.
  bool interleaved;

  SHARDSIM_HOST_DEVICE int64_t per_line() const { return (length + longest - 1) / longest; }
  int64_t count() const { return outer * per_line() * inner; }

  SHARDSIM_HOST_DEVICE Part operator[](int64_t index) const {
    const Division row = divide(index, inner);
    const Division line = divide(row.quotient, per_line());
    if (interleaved) return {line.rest, length, per_line(), line.quotient, row.rest};
    const int64_t first = line.rest * longest;
    return {first, first + longest < length ? first + longest : length, 1, line.quotient, row.rest};
  }
  /// Where position `k` of the part's line lies.
  SHARDSIM_HOST_DEVICE int64_t offset(const Part& part, int64_t k) const {
    return (part.outer * length + k) * inner + part.inner;
  }
};

template <class T>
SHARDSIM_HOST_DEVICE bool sorts_before(T a, T b) {
  return a < b || (functors::is_nan(b) && !functors::is_nan(a));
}

/// A null list of positions stands for 0, 1, 2, ...
template <class Memory>
SHARDSIM_HOST_DEVICE int64_t listed_position(Memory& memory, const std::byte* list, int64_t offset, int64_t k) {
  return list == nullptr ? k : read_at<int64_t>(memory, list, offset);
}

/// The sum, product, maximum or minimum of each part.
template <class Total>
struct FoldParts {
  Parts parts;
  Reducer reducer;
  const std::byte* input;
  DType input_dtype;
  std::byte* output;
  DType output_dtype;

  int64_t count() const { return parts.count(); }

  template <class Memory>
  SHARDSIM_HOST_DEVICE void operator()(int64_t index, Memory& memory) const {
    const Part part = parts[index];
    auto total = load<Total>(memory, input, input_dtype, parts.offset(part, part.first));
    for (int64_t k = part.first + part.step; k < part.end; k += part.step) {
      total = fold(total, load<Total>(memory, input, input_dtype, parts.offset(part, k)));
    }
    store(memory, output, output_dtype, index, total);
  }

 private:
  SHARDSIM_HOST_DEVICE Total fold(Total a, Total b) const {
    if (reducer == Reducer::Sum) return functors::plus(a, b);
    if (reducer == Reducer::Product) return functors::times(a, b);
    return reducer == Reducer::Max ? functors::Maximum::value(a, b) : functors::Minimum::value(a, b);
  }
};

/// The position of the extreme among each part of the `candidates`, which are positions in `lines`.
template <class Total>
struct FindExtremes {
  Parts parts;
  LineCall lines;
  bool largest;
  const std::byte* candidates;
  std::byte* winners;

  int64_t count() const { return parts.count(); }

  template <class Memory>
  SHARDSIM_HOST_DEVICE void operator()(int64_t index, Memory& memory) const {
    const Part part = parts[index];
    const int64_t start = part.outer * lines.length * lines.inner + part.inner;
    int64_t winner = -1;
    Total best = 0;
    for (int64_t k = part.first; k < part.end; k += part.step) {
      const int64_t position = listed_position(memory, candidates, parts.offset(part, k), k);
      const auto value = load<Total>(memory, lines.input, lines.dtype, start + position * lines.inner);
      if (winner < 0 || beats(value, best) || (!beats(best, value) && position < winner)) {
        winner = position;
        best = value;
      }
    }
    write_at(memory, winners, index, winner);
  }

 private:
  SHARDSIM_HOST_DEVICE bool beats(Total a, Total b) const {
    return (largest ? a > b : a < b) || (functors::is_nan(a) && !functors::is_nan(b));
  }
};

/// Running sums within each unbroken part, on top of `carries`: the running sums of the parts' totals.
template <class Total>
struct ScanParts {
  Parts parts;
  LineCall lines;
  const std::byte* carries;

  int64_t count() const { return parts.count(); }

  template <class Memory>
  SHARDSIM_HOST_DEVICE void operator()(int64_t index, Memory& memory) const {
    const Part part = parts[index];
    Total total = part.first == 0 ? 0 : read_at<Total>(memory, carries, index - parts.inner);
    for (int64_t k = part.first; k < part.end; ++k) {
      total = functors::plus(total, load<Total>(memory, lines.input, lines.dtype, parts.offset(part, k)));
      store(memory, lines.output, lines.dtype, parts.offset(part, k), total);
    }
  }
};

/// One pass of a merge sort of positions. `order` holds sorted runs of `width`; each element finds its place in the
/// merged pair by a binary search of the other run.
template <class Total>
struct MergeRuns {
  LineCall lines;
  bool descending;
  int64_t width;
  const std::byte* order;
  std::byte* merged;

  int64_t count() const { return lines.outer * lines.length * lines.inner; }

  template <class Memory>
  SHARDSIM_HOST_DEVICE void operator()(int64_t index, Memory& memory) const {
    const int64_t k = divide(divide(index, lines.inner).quotient, lines.length).rest;
    const int64_t start = index - k * lines.inner;
    const int64_t position = listed_position(memory, order, index, k);
    const auto value = load<Total>(memory, lines.input, lines.dtype, start + position * lines.inner);

    const Division run = divide(k, width);
    const bool is_second = run.quotient % 2 == 1;
    const int64_t other_run = is_second ? k - run.rest - width : k - run.rest + width;
    int64_t low = other_run;
    int64_t high = other_run + width < lines.length ? other_run + width : lines.length;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      const int64_t rival = listed_position(memory, order, start + middle * lines.inner, middle);
      const auto other = load<Total>(memory, lines.input, lines.dtype, start + rival * lines.inner);
      // A tie goes to the first run, which keeps the sort stable.
      if (is_second ? !precedes(value, other) : precedes(other, value)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    const int64_t place = (is_second ? k - width : k) + (low - other_run);
    write_at(memory, merged, start + place * lines.inner, position);
  }

 private:
  SHARDSIM_HOST_DEVICE bool precedes(Total a, Total b) const {
    return descending ? sorts_before(b, a) : sorts_before(a, b);
  }
};

/// cuBLAS has no 64-bit integer product.
struct MultiplyIntegers {
  MatmulCall call;

  int64_t count() const { return call.batch * call.rows * call.columns; }

  template <class Memory>
  SHARDSIM_HOST_DEVICE void operator()(int64_t index, Memory& memory) const {
    const Division column = divide(index, call.columns);
    const Division row = divide(column.quotient, call.rows);
    const int64_t left = row.quotient * call.left.batch_stride + row.rest * call.left.row_stride;
    const int64_t right = row.quotient * call.right.batch_stride + column.rest * call.right.column_stride;
    int64_t total = 0;
    for (int64_t k = 0; k < call.depth; ++k) {
      const auto a = read_at<int64_t>(memory, call.left.data, left + k * call.left.column_stride);
      const auto b = read_at<int64_t>(memory, call.right.data, right + k * call.right.row_stride);
      total = functors::plus(total, functors::times(a, b));
    }
    write_at(memory, call.output, index, total);
  }
};

}  // namespace shardsim::internal::cuda
