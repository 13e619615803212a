#pragma once

#include <cstdint>

namespace shardsim::internal::host {

template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;
};

/// output = left x right. The output is row-major.
template <class T>
struct Product {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Matrix<T> left;
  Matrix<T> right;
  T* output;
  int64_t output_stride;
};

/// The kernels that gain most from wide registers, built once for each instruction set.
struct VectorKernels {
  /// Stands in for a functor's loop. An element's result does not depend on its position.
  using Loop = void (*)(int derivative, const float* const* inputs, float* output, int64_t count);

  Loop exp, erf, tanh, sigmoid, silu, silu_gradient, gelu, gelu_gradient, gelu_tanh;
  void (*softmax)(const float* row, float* output, int64_t length);
  void (*multiply_floats)(const Product<float>&);
  void (*multiply_doubles)(const Product<double>&);
};

namespace avx2 {
VectorKernels kernels();
}
namespace avx512 {
VectorKernels kernels();
}

// The build names the instruction set that a source is being compiled for, unless it is the baseline.
#ifndef SHARDSIM_INSTRUCTIONS
#define SHARDSIM_INSTRUCTIONS baseline
#endif
namespace SHARDSIM_INSTRUCTIONS {
VectorKernels kernels();
template <class T>
void multiply(const Product<T>& product);
}  // namespace SHARDSIM_INSTRUCTIONS

/// The widest that this processor runs.
const VectorKernels& vector_kernels();

}  // namespace shardsim::internal::host
