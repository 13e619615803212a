// Copies and comparisons, which need only the width of an element.
#include <atomic>

#include "core/tensor/element.hpp"
#include "core/tensor/host/cursor.hpp"
#include "core/tensor/host/kernels.hpp"

namespace shardsim::internal::host {
namespace {

/// Calls `visit(output, output_step, input, input_step, count)` on runs that cover the elements [begin, end) once.
///
/// The processor starts reading ahead afresh in each row. So long rows of a large tensor are walked a few side by side,
/// which keeps more reads in flight.
template <class Word, class Visit>
void for_each_run(const MapCall& call, int64_t begin, int64_t end, const Visit& visit) {
  constexpr int64_t slice = 256 / sizeof(Word);
  constexpr size_t abreast = 4;
  constexpr int64_t uncached = (2 << 20) / sizeof(Word);
  const View& output = call.output;
  const View& input = call.inputs[0];
  const int64_t row_length = call.extent.sizes[call.extent.ndim - 1];
  Cursor cursor(call.extent, begin, end);
  const bool is_streamed = call.extent.count >= uncached && row_length >= 4 * slice && 2 * row_length <= end - begin &&
                           cursor.step(output) == 1 && cursor.step(input) == 1;
  for (; !is_streamed && !cursor.done(); cursor.next()) {
    visit(cursor.start<Word>(output), cursor.step(output), cursor.start<Word>(input), cursor.step(input),
          cursor.length());
  }
  struct Row {
    Word* output;
    const Word* input;
    int64_t length;
  };
  while (!cursor.done()) {
    std::array<Row, abreast> rows{};
    for (size_t i = 0; i < abreast && !cursor.done(); ++i, cursor.next())
      rows[i] = {cursor.start<Word>(output), cursor.start<Word>(input), cursor.length()};
    for (int64_t at = 0; at < row_length; at += slice) {
      for (const Row& row : rows) {
        if (at < row.length) visit(row.output + at, 1, row.input + at, 1, std::min(slice, row.length - at));
      }
    }
  }
}

template <class Word>
bool is_same_run(const Word* a, int64_t a_step, const Word* b, int64_t b_step, int64_t count) {
  if (a_step == 1 && b_step == 1) return std::memcmp(a, b, static_cast<size_t>(count) * sizeof(Word)) == 0;
  for (int64_t i = 0; i < count; ++i) {
    if (std::memcmp(a + i * a_step, b + i * b_step, sizeof(Word)) != 0) return false;
  }
  return true;
}

}  // namespace

void copy(const MapCall& call, const Tasks& tasks) {
  tasks.run(call.extent.count, 1, [&](int64_t begin, int64_t end) {
    visit_width(call.output.dtype, [&]<class Word>(Word) {
      for_each_run<Word>(call, begin, end, [](auto... run) { copy_run<Word>(run...); });
    });
  });
}

bool is_identical(const MapCall& call, const Tasks& tasks) {
  std::atomic<bool> is_same = true;
  tasks.run(call.extent.count, 1, [&](int64_t begin, int64_t end) {
    visit_width(call.output.dtype, [&]<class Word>(Word) {
      for_each_run<Word>(call, begin, end, [&](auto... run) {
        if (is_same && !is_same_run<Word>(run...)) is_same = false;
      });
    });
  });
  return is_same;
}

}  // namespace shardsim::internal::host
