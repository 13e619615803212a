#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/base/dtype.hpp"
#include "core/base/limits.hpp"

// What a device must do. Calls are plain structs that a kernel can take by value. They are checked before they get
// here, have at least one output element, and have the batch folded in as a dimension.
namespace shardsim::internal {

inline constexpr int most_kernel_dims = limits::tensor_dims + 3;
inline constexpr int most_map_inputs = 5;

/// At least one dimension. Neighbours that every view walks as one are already joined.
struct Extent {
  int ndim = 0;
  int64_t count = 1;
  std::array<int64_t, most_kernel_dims> sizes;
};

/// Memory that is walked over an Extent, with strides in elements. A map's input with no data is a constant.
struct View {
  std::byte* data;
  DType dtype;
  std::array<int64_t, most_kernel_dims> strides;
  double real;
  int64_t integer;
};

/// output = functor(inputs...). Inputs are converted to `compute` on load, and the result to the output's dtype.
struct MapCall {
  /// A position in `Functors`.
  int functor;
  /// -1 for the functor's value. Otherwise the gradient of that operand, and `inputs[0]` is the output's gradient.
  int derivative;
  DType compute;
  int input_count;
  Extent extent;
  View output;
  std::array<View, most_map_inputs> inputs;
};

/// Work along the middle dimension of a contiguous [outer, length, inner] input of a compute type; `length` > 0.
struct LineCall {
  DType dtype;
  int64_t outer;
  int64_t length;
  int64_t inner;
  const std::byte* input;
  /// Contiguous, and of `dtype`, but Int64 where it holds positions.
  std::byte* output;
};

/// Float sums and products accumulate in double. A NaN is the extreme, and a tie goes to the first position.
enum class Reducer : uint8_t { Sum, Product, Max, Min, ArgMax, ArgMin };

/// output[b] = left[b] x right[b], of a compute type; `depth` > 0. The output is contiguous.
struct MatmulCall {
  struct Matrices {
    const std::byte* data;
    int64_t batch_stride;
    int64_t row_stride;
    int64_t column_stride;
  };

  DType dtype;
  int64_t batch;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Matrices left;
  Matrices right;
  std::byte* output;
};

/// Pairs `values[i]` with the element `index[i] * table_stride` on from `table[i]`, for each i of the extent.
struct IndexCall {
  Extent extent;
  View values;
  /// Int64. One outside [0, table_size) goes to `refuse_index`.
  View index;
  View table;
  int64_t table_stride;
  int64_t table_size;
};

[[noreturn]] void refuse_index(int64_t index, int64_t size);

class Device {
 public:
  virtual ~Device() = default;

  /// Whether the host can read its memory through a pointer.
  virtual bool is_host() const = 0;
  /// Uninitialised, and aligned for every dtype.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  virtual void upload(std::byte* target, const std::byte* host_source, size_t bytes) = 0;
  virtual void download(std::byte* host_target, const std::byte* source, size_t bytes) = 0;

  virtual void map(const MapCall& call) = 0;
  /// Gives [outer, inner].
  virtual void reduce(const LineCall& call, Reducer reducer) = 0;
  /// Running sums.
  virtual void scan(const LineCall& call) = 0;
  /// Stable, with NaN as the largest value.
  virtual void argsort(const LineCall& call, bool descending) = 0;
  virtual void matmul(const MatmulCall& call) = 0;
  /// Copies from the table to the values, of any one dtype.
  virtual void gather(const IndexCall& call) = 0;
  /// Adds the values to the table, of one compute type.
  virtual void scatter_add(const IndexCall& call) = 0;

  /// An optional fused kernel. Returns false, having done nothing, to have it made of maps and reductions.
  virtual bool softmax(const LineCall& /*call*/) { return false; }
  /// Optional too: whether the call's output and first input, of one dtype, hold the same bytes. It writes nothing.
  virtual bool is_known_identical(const MapCall& /*call*/) { return false; }
};

}  // namespace shardsim::internal
