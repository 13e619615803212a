// Matrix products of floats, compiled once for each instruction set, as vector_kernels.cpp is.
//
// Eigen's own product does not suit shards. Setting it up takes several times as long as a small one's arithmetic, and
// on a large one it leaves half of AVX-512's registers idle. So this uses only its packets.
#include <Eigen/Core>
#include <cstring>

#include "core/tensor/host/vector_kernels.hpp"

namespace shardsim::internal::host::SHARDSIM_INSTRUCTIONS {
namespace {

template <class T>
using Widest = typename Eigen::internal::packet_traits<T>::type;
template <class Lanes>
constexpr int64_t lane_count = Eigen::internal::unpacket_traits<Lanes>::size;
template <class T>
constexpr int64_t cache_line = 64 / sizeof(T);

/// Terms are added up this many at a time, which keeps a long sum's rounding small and its operands in the cache.
constexpr int64_t run_depth = 256;
/// The totals of a full tile fill three quarters of the registers.
constexpr int full_rows = 6;
constexpr int full_packets = sizeof(Widest<float>) == 64 ? 4 : 2;

/// A panel is a tile's columns of the right operand. This many are copied at a time.
constexpr int64_t block_panels = 32 / full_packets;

constexpr int64_t at_most(int64_t count, int64_t limit) { return count < limit ? count : limit; }

template <class T>
EIGEN_ALWAYS_INLINE Matrix<T> from(const Matrix<T>& matrix, int64_t row, int64_t column) {
  return {matrix.data + row * matrix.row_stride + column * matrix.column_stride, matrix.row_stride,
          matrix.column_stride};
}

/// Into the second cache.
template <class T>
EIGEN_ALWAYS_INLINE void fetch_ahead(const T* data, int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += cache_line<T>) __builtin_prefetch(data + i, 0, 2);
}

/// One run of the terms of some of a product's elements. The right operand's rows are dense.
template <class T>
struct Run {
  Product<T> product;
  /// Whether the output holds the total of earlier runs.
  bool adds;
};

template <class Lanes, int Rows, int Packets, class T>
EIGEN_ALWAYS_INLINE void multiply_tile(const Run<T>& run, int64_t row, int64_t column) {
  using namespace Eigen::internal;
  const Product<T>& p = run.product;
  const Matrix<T> left = from(p.left, row, 0);
  Lanes totals[Rows][Packets] = {};
#pragma GCC unroll 4
  for (int64_t k = 0; k < p.depth; ++k) {
    const T* const right = p.right.data + k * p.right.row_stride + column;
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const auto factor = pset1<Lanes>(left.data[i * left.row_stride + k * left.column_stride]);
#pragma GCC unroll 4
      for (int j = 0; j < Packets; ++j)
        totals[i][j] = pmadd(factor, ploadu<Lanes>(right + j * lane_count<Lanes>), totals[i][j]);
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Packets; ++j) {
      T* const target = p.output + (row + i) * p.output_stride + column + j * lane_count<Lanes>;
      pstoreu(target, run.adds ? padd(ploadu<Lanes>(target), totals[i][j]) : totals[i][j]);
    }
  }
}

/// The columns from `column` on, in ever narrower tiles, so that nothing needs padding.
template <class Lanes, int Packets, class T>
void multiply_in_place(const Run<T>& run, int64_t column = 0) {
  constexpr int64_t tile_width = Packets * lane_count<Lanes>;
  for (; column + tile_width <= run.product.columns; column += tile_width) {
    int64_t row = 0;
    for (; row + 4 <= run.product.rows; row += 4) multiply_tile<Lanes, 4, Packets>(run, row, column);
    for (; row < run.product.rows; ++row) multiply_tile<Lanes, 1, Packets>(run, row, column);
  }
  if (column == run.product.columns) return;
  if constexpr (Packets > 1) {
    multiply_in_place<Lanes, 1>(run, column);
  } else if constexpr (sizeof(Lanes) > 16) {
    multiply_in_place<typename Eigen::internal::unpacket_traits<Lanes>::half, 1>(run, column);
  } else if constexpr (tile_width > 1) {
    multiply_in_place<T, 1>(run, column);
  }
}

template <class T>
EIGEN_ALWAYS_INLINE Matrix<T> copy_rows(const Matrix<T>& source, int64_t rows, int64_t columns, T* target,
                                        int64_t stride) {
  for (int64_t i = 0; i < rows; ++i) {
    const T* const row = source.data + i * source.row_stride;
    if (source.column_stride == 1) {
      std::memcpy(target + i * stride, row, columns * sizeof(T));
    } else {
      for (int64_t j = 0; j < columns; ++j) target[i * stride + j] = row[j * source.column_stride];
    }
  }
  return {target, stride, 1};
}

template <class T>
constexpr int64_t panel_width = full_packets * lane_count<Widest<T>>;

/// Reads the operands where they lie, but for a right one whose rows are not dense.
template <class T>
void multiply_small(const Run<T>& run) {
  const Product<T>& p = run.product;
  if (p.right.column_stride == 1) return multiply_in_place<Widest<T>, 2>(run);
  alignas(64) T panel[run_depth * panel_width<T>];
  for (int64_t column = 0; column < p.columns; column += panel_width<T>) {
    const int64_t columns = at_most(p.columns - column, panel_width<T>);
    const Matrix<T> right = copy_rows(from(p.right, 0, column), p.depth, columns, panel, columns);
    multiply_in_place<Widest<T>, 2>(
        Run<T>{{p.rows, p.depth, columns, p.left, right, p.output + column, p.output_stride}, run.adds});
  }
}

/// Copies the right operand into `panels`, which stay in the second cache, and each tile's rows into the first. The
/// columns are a multiple of a panel's.
template <class T>
void multiply_large(const Run<T>& run, T* panels) {
  constexpr int64_t columns = panel_width<T>;
  // Rows that lay a power of two apart would compete for the same cache lines.
  constexpr int64_t left_stride = run_depth + cache_line<T>;
  const Product<T>& p = run.product;
  const int64_t band = p.right.column_stride == 1 ? 4 : p.depth;
  for (int64_t k = 0; k < p.depth; k += band) {
    for (int64_t column = 0; column < p.columns; column += columns) {
      copy_rows(from(p.right, k, column), at_most(p.depth - k, band), columns, panels + column * p.depth + k * columns,
                columns);
    }
  }
  alignas(64) T left_rows[full_rows * left_stride];
  for (int64_t row = 0; row < p.rows; row += full_rows) {
    const int64_t rows = at_most(p.rows - row, full_rows);
    const Matrix<T> left = copy_rows(from(p.left, row, 0), rows, p.depth, left_rows, left_stride);
    for (int64_t column = 0; column < p.columns; column += columns) {
      T* const output = p.output + row * p.output_stride + column;
      const Matrix<T> right{panels + column * p.depth, columns, 1};
      const auto tile = [&] {
        return Run<T>{{rows, p.depth, columns, left, right, output, p.output_stride}, run.adds};
      };
      if (rows < full_rows) {
        multiply_in_place<Widest<T>, 2>(tile());
        continue;
      }
      // This tile's output, and its share of the rows that will be copied next.
      constexpr int64_t share = run_depth / block_panels;
      for (int i = 0; i < full_rows; ++i) {
        fetch_ahead(output + i * p.output_stride, columns);
        fetch_ahead(from(p.left, row + full_rows + i, column / columns * share).data, share);
      }
      multiply_tile<Widest<T>, full_rows, full_packets>(tile(), 0, 0);
    }
  }
}

}  // namespace

template <class T>
void multiply(const Product<T>& p) {
  constexpr int64_t block_columns = block_panels * panel_width<T>;
  const bool repays_copies = p.rows >= 48 || (p.rows > 4 && p.depth * p.columns >= 1 << 16);
  const int64_t in_panels = repays_copies ? p.columns - p.columns % panel_width<T> : 0;
  Eigen::Matrix<T, Eigen::Dynamic, 1> panels(at_most(in_panels, block_columns) * at_most(p.depth, run_depth));
  for (int64_t column = 0; column < p.columns;) {
    const bool is_large = column < in_panels;
    const int64_t columns = is_large ? at_most(in_panels - column, block_columns) : p.columns - column;
    for (int64_t k = 0; k < p.depth; k += run_depth) {
      const Run<T> run{{p.rows, at_most(p.depth - k, run_depth), columns, from(p.left, 0, k), from(p.right, k, column),
                        p.output + column, p.output_stride},
                       k > 0};
      is_large ? multiply_large(run, panels.data()) : multiply_small(run);
    }
    column += columns;
  }
}

template void multiply(const Product<float>&);
template void multiply(const Product<double>&);

}  // namespace shardsim::internal::host::SHARDSIM_INSTRUCTIONS
