#pragma once

#include <optional>
#include <span>

#include "core/tensor/tensor.hpp"
#include "sim/judges/rules/element_layout.hpp"

namespace shardsim::internal::rules {

/// The outputs of one call, contiguous and as Float64 or Int64.
using Results = Tensors;

/// What the first `count` ranks got: from one call each, or from one for all, whose batch is 1 where they got the same.
struct RankResults {
  std::span<const Results> calls;
  int count = 0;

  /// It has the shape and dtype of the rank's own result.
  const Tensor& block(int rank, int output) const { return calls[calls.size() == 1 ? 0 : rank][output]; }
  template <class T>
  const T* data(int rank, int output) const {
    const Tensor& all = block(rank, output);
    return all.data<T>() + (all.batch() > 1 ? rank * all.batch_stride() : 0);
  }
  Results on(int rank) const;
};

/// The first thing that is wrong with the ranks' results.
struct Discrepancy {
  enum class Kind : uint8_t { Refused, OutputCount, NoDimension, Shape, Replica, Value };

  Kind kind;
  int rank = 0;
  /// The row-major position in the whole output.
  int64_t element = 0;
  Scalar got;
  Scalar wanted;
};

/// Checks output `output` of every rank against `whole`, as `layout` places it. `dtype` is the output's own. Floats
/// may differ by the rounding of a short float64 sum, and by `slack` beyond that.
std::optional<Discrepancy> compare(const ElementLayout& layout, const Tensor& whole, DType dtype,
                                   const RankResults& ranks, int output, double slack);

}  // namespace shardsim::internal::rules
