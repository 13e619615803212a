#include "core/base/dims.hpp"
#include "core/tensor/element.hpp"
#include "core/tensor/functors/functor.hpp"
#include "core/tensor/host/kernels.hpp"
#include "core/tensor/host/vector_kernels.hpp"

namespace shardsim::internal::host {
namespace {

/// Below this many multiplications, a product is added up in float64 for next to nothing.
constexpr int64_t smallest_vectorised = 600;
/// The output is cut into blocks for the threads. Each copies its operands afresh, so smaller ones are slower.
constexpr int64_t block_rows = 1024;
constexpr int64_t block_columns = 512;

template <class T>
void multiply_plainly(const Product<T>& p) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t j = 0; j < p.columns; ++j) {
      const T* const row = p.left.data + i * p.left.row_stride;
      const T* const column = p.right.data + j * p.right.column_stride;
      Total total = 0;
      for (int64_t k = 0; k < p.depth; ++k) {
        total = functors::plus(total,
                               functors::times<Total>(row[k * p.left.column_stride], column[k * p.right.row_stride]));
      }
      p.output[i * p.output_stride + j] = static_cast<T>(total);
    }
  }
}

/// Picks the kernel for all the blocks of a call.
template <class T>
auto kernel_for(const MatmulCall& call) {
  const int64_t area = call.rows * call.columns;
  const bool is_tiny = area == 1 || (area < smallest_vectorised && area * call.depth < smallest_vectorised);
  if constexpr (std::is_same_v<T, float>) {
    if (!is_tiny) return vector_kernels().multiply_floats;
  } else if constexpr (std::is_same_v<T, double>) {
    if (!is_tiny) return vector_kernels().multiply_doubles;
  }
  return &multiply_plainly<T>;
}

template <class T>
Matrix<T> corner(const MatmulCall::Matrices& all, int64_t batch, int64_t row, int64_t column) {
  const int64_t offset = batch * all.batch_stride + row * all.row_stride + column * all.column_stride;
  return {reinterpret_cast<const T*>(all.data) + offset, all.row_stride, all.column_stride};
}

}  // namespace

void matmul(const MatmulCall& call, const Tasks& tasks) {
  const int64_t down = ceil_div(call.rows, block_rows);
  const int64_t across = ceil_div(call.columns, block_columns);
  const int64_t area = std::min(call.rows, block_rows) * std::min(call.columns, block_columns);
  const int64_t cost = area * (std::min(call.depth, Tasks::grain) / 8 + 1);
  tasks.run(call.batch * down * across, cost, [&](int64_t begin, int64_t end) {
    visit_compute_type(call.dtype, [&]<class T>(T) {
      const auto multiply = kernel_for<T>(call);
      for (int64_t block = begin; block < end; ++block) {
        const int64_t batch = block / (down * across);
        const int64_t row = block / across % down * block_rows;
        const int64_t column = block % across * block_columns;
        multiply({std::min(block_rows, call.rows - row), call.depth, std::min(block_columns, call.columns - column),
                  corner<T>(call.left, batch, row, 0), corner<T>(call.right, batch, 0, column),
                  reinterpret_cast<T*>(call.output) + (batch * call.rows + row) * call.columns + column, call.columns});
      }
    });
  });
}

}  // namespace shardsim::internal::host
