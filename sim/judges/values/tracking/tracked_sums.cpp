// The tracker's kernels in which many terms make one element: reductions, scans and matrix products.
#include <algorithm>

#include "sim/judges/values/tracking/tracker.hpp"

namespace shardsim::internal {
namespace {

std::byte* as_bytes(double* data) { return reinterpret_cast<std::byte*>(data); }

/// Calls `visit(line, first)` with the number of each line and the offset of its first element.
template <class Visit>
void for_each_line(const LineCall& call, const Visit& visit) {
  for (int64_t outer = 0; outer < call.outer; ++outer) {
    for (int64_t inner = 0; inner < call.inner; ++inner) {
      visit(outer * call.inner + inner, outer * call.length * call.inner + inner);
    }
  }
}

/// The elements of one operand of a product, and the walk that visits each once.
struct MatrixWalk {
  MatrixWalk(const MatmulCall::Matrices& matrices, int64_t batch, int64_t rows, int64_t columns)
      : view{nullptr, DType::Float64, {matrices.batch_stride, matrices.row_stride, matrices.column_stride}} {
    const int64_t distinct = matrices.batch_stride == 0 ? 1 : batch;
    extent = {3, distinct * rows * columns, {distinct, rows, columns}};
  }

  MatmulCall::Matrices dense(const Tensor& copy) const {
    return {copy.bytes(), extent.sizes[0] == 1 ? 0 : extent.sizes[1] * extent.sizes[2], extent.sizes[2], 1};
  }

  View view;
  Extent extent;
};

}  // namespace

LineCall Tracker::values_of(const LineCall& call, bool gives_floats) {
  if (!is_floating(call.dtype)) return call;
  LineCall wide = call;
  wide.dtype = DType::Float64;
  wide.input = as_bytes(memory_.values(call.input, call.dtype));
  if (gives_floats) wide.output = as_bytes(memory_.values(call.output, call.dtype));
  return wide;
}

void Tracker::argsort(const LineCall& call, bool descending) { host_->argsort(values_of(call, false), descending); }

void Tracker::reduce(const LineCall& call, Reducer reducer) {
  const bool gives_floats = is_floating(call.dtype) && reducer != Reducer::ArgMax && reducer != Reducer::ArgMin;
  host_->reduce(values_of(call, gives_floats), reducer);
  if (!gives_floats) return;
  const double* terms = memory_.values(call.input, call.dtype);
  const double* term_errors = memory_.errors_if_any(call.input, call.dtype);
  const double* results = memory_.values(call.output, call.dtype);
  double* errors = memory_.errors(call.output, call.dtype);
  const double own = sum_variance(call.dtype, call.length);

  for_each_line(call, [&](int64_t line, int64_t first) {
    const double result = results[line];
    double variance = reducer == Reducer::Sum || reducer == Reducer::Product ? own * finite_square(result) : 0;
    // For a product: the largest that it could be. For an extreme: how far any term could pass it.
    double bound = reducer == Reducer::Product ? 1 : 0;
    for (int64_t k = 0, at = first; k < call.length; ++k, at += call.inner) {
      const double error = term_errors != nullptr ? term_errors[at] : 0;
      if (reducer == Reducer::Sum) {
        variance += error * error + own * finite_square(terms[at]);
      } else if (reducer == Reducer::Product) {
        bound *= std::abs(terms[at]) + error;
      } else if (const double past = terms[at] == result ? error : error - std::abs(terms[at] - result); past > bound) {
        bound = past;
      }
    }
    errors[line] = error_from(variance + finite_square(reducer == Reducer::Product ? bound - std::abs(result) : bound));
  });
}

void Tracker::scan(const LineCall& call) {
  host_->scan(values_of(call, true));
  if (!is_floating(call.dtype)) return;
  const double* term_errors = memory_.errors_if_any(call.input, call.dtype);
  const double* sums = memory_.values(call.output, call.dtype);
  double* errors = memory_.errors(call.output, call.dtype);
  const double own = sum_variance(call.dtype, 1);
  for_each_line(call, [&](int64_t /*line*/, int64_t first) {
    double variance = 0;
    for (int64_t k = 0, at = first; k < call.length; ++k, at += call.inner) {
      variance += (term_errors != nullptr ? term_errors[at] * term_errors[at] : 0) + own * finite_square(sums[at]);
      errors[at] = error_from(variance);
    }
  });
}

void Tracker::matmul(const MatmulCall& call) {
  if (!is_floating(call.dtype)) return host_->matmul(call);
  const double* left = memory_.values(call.left.data, call.dtype);
  const double* right = memory_.values(call.right.data, call.dtype);
  double* results = memory_.values(call.output, call.dtype);
  MatmulCall wide = call;
  wide.dtype = DType::Float64;
  wide.left.data = reinterpret_cast<const std::byte*>(left);
  wide.right.data = reinterpret_cast<const std::byte*>(right);
  wide.output = as_bytes(results);
  host_->matmul(wide);

  const MatrixWalk left_walk(call.left, call.batch, call.rows, call.depth);
  const MatrixWalk right_walk(call.right, call.batch, call.depth, call.columns);
  const auto squares_of = [&](const MatrixWalk& walk, const double* data) {
    Tensor squares = scratch(walk.extent.count);
    const std::span all(squares.data<double>(), walk.extent.count);
    copy_elements(host_, walk.extent, dense_view(all.data(), walk.extent), shadow_view(walk.view, data));
    std::ranges::transform(all, all.begin(), finite_square);
    return squares;
  };
  const auto multiply = [&](const Tensor& a, const Tensor& b, double* product) {
    host_->matmul({DType::Float64, call.batch, call.rows, call.depth, call.columns, left_walk.dense(a),
                   right_walk.dense(b), as_bytes(product)});
  };
  const int64_t count = call.batch * call.rows * call.columns;
  const double own = sum_variance(call.dtype, call.depth);
  double* variance = memory_.errors(call.output, call.dtype);
  const Tensor left_squares = squares_of(left_walk, left);

  // The product's own rounding is counted as an error of its right operand, which saves a third product.
  const double* left_errors = memory_.errors_if_any(call.left.data, call.dtype);
  const double* right_errors = memory_.errors_if_any(call.right.data, call.dtype);
  const Tensor right_squares = squares_of(right_walk, right);
  {
    const Tensor right_variance =
        right_errors != nullptr ? squares_of(right_walk, right_errors) : scratch(right_walk.extent.count);
    auto* entries = right_variance.data<double>();
    for (int64_t i = 0; i < right_walk.extent.count; ++i) {
      entries[i] = (right_errors != nullptr ? entries[i] : 0) + own * right_squares.data<double>()[i];
    }
    multiply(left_squares, right_variance, variance);
  }
  if (left_errors != nullptr) {
    const Tensor from_left = scratch(count);
    multiply(squares_of(left_walk, left_errors), right_squares, from_left.data<double>());
    for (int64_t i = 0; i < count; ++i) variance[i] += from_left.data<double>()[i];
  }
  for (int64_t i = 0; i < count; ++i) variance[i] = error_from(variance[i] + own * finite_square(results[i]));
}

}  // namespace shardsim::internal
