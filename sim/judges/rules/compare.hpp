#pragma once

#include <optional>
#include <span>

#include "core/tensor/tensor.hpp"
#include "sim/judges/rules/element_layout.hpp"

namespace shardsim::internal::rules {

/// The outputs of one call, contiguous and as Float64 or Int64.
using Results = Tensors;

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
                                   std::span<const Results* const> ranks, int output, double slack);

}  // namespace shardsim::internal::rules
