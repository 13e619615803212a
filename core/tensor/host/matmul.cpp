#include <vector>

#include "core/tensor/element.hpp"
#include "core/tensor/functors/functor.hpp"
#include "core/tensor/host/kernels.hpp"
#include "core/tensor/host/vector_kernels.hpp"

namespace shardsim::internal::host {
namespace {

/// Below this many multiplications, packing the operands for Eigen costs more than it saves.
constexpr int64_t smallest_packed = 600;
/// The output is cut into blocks of this side. Each packs its operands afresh, so smaller ones are slower.
constexpr int64_t block_side = 1024;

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

/// Eigen needs a unit stride one way, so a flipped, stepped or broadcast matrix is copied into `spare`.
template <class T>
void make_packable(Matrix<T>& matrix, int64_t rows, int64_t columns, std::vector<T>& spare) {
  if (std::min(matrix.row_stride, matrix.column_stride) == 1) return;
  spare.reserve(static_cast<size_t>(rows * columns));
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j)
      spare.push_back(matrix.data[i * matrix.row_stride + j * matrix.column_stride]);
  }
  matrix = {spare.data(), columns, 1};
}

template <class T>
void multiply(Product<T> p) {
  if constexpr (std::is_floating_point_v<T>) {
    if (p.rows * p.columns > 1 && p.rows * p.columns * p.depth >= smallest_packed) {
      std::vector<T> left;
      std::vector<T> right;
      make_packable(p.left, p.rows, p.depth, left);
      make_packable(p.right, p.depth, p.columns, right);
      if constexpr (std::is_same_v<T, float>) {
        return vector_kernels().multiply_floats(p);
      } else {
        return vector_kernels().multiply_doubles(p);
      }
    }
  }
  multiply_plainly(p);
}

template <class T>
Matrix<T> corner(const MatmulCall::Matrices& all, int64_t batch, int64_t row, int64_t column) {
  const int64_t offset = batch * all.batch_stride + row * all.row_stride + column * all.column_stride;
  return {reinterpret_cast<const T*>(all.data) + offset, all.row_stride, all.column_stride};
}

}  // namespace

void matmul(const MatmulCall& call, const Tasks& tasks) {
  const int64_t down = (call.rows + block_side - 1) / block_side;
  const int64_t across = (call.columns + block_side - 1) / block_side;
  const int64_t area = std::min(call.rows, block_side) * std::min(call.columns, block_side);
  const int64_t cost = area * (std::min(call.depth, block_side) / 8 + 1);
  tasks.run(call.batch * down * across, cost, [&](int64_t begin, int64_t end) {
    visit_compute_type(call.dtype, [&]<class T>(T) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t batch = block / (down * across);
        const int64_t row = block / across % down * block_side;
        const int64_t column = block % across * block_side;
        multiply<T>({std::min(block_side, call.rows - row), call.depth, std::min(block_side, call.columns - column),
                     corner<T>(call.left, batch, row, 0), corner<T>(call.right, batch, 0, column),
                     reinterpret_cast<T*>(call.output) + (batch * call.rows + row) * call.columns + column,
                     call.columns});
      }
    });
  });
}

}  // namespace shardsim::internal::host
