#pragma once

#include <map>
#include <memory>
#include <stdexcept>

#include "core/tensor/device.hpp"

namespace shardsim::internal {

/// Tracking would need more memory than it was given.
class OverBudget : public std::runtime_error {
 public:
  OverBudget() : std::runtime_error("tracking the rounding errors needs more memory than is allowed") {}
};

/// Memory in which each float has a *shadow*: its value as a double, and how far rounding may have moved that. Both lie
/// at the element's own offset in arrays of their own, so a view's strides serve for them too. Once an allocation has
/// a shadow, its declared bytes are stale until `flush`.
class ShadowMemory {
 public:
  ShadowMemory(Device* host, double budget) : host_(host), state_(std::make_shared<State>(State{.spare = budget})) {}

  std::shared_ptr<std::byte> allocate(size_t bytes);
  double spare_bytes() const { return state_->spare; }
  /// Throws OverBudget unless that much more would fit.
  void require(size_t bytes) const;
  /// Says that the declared bytes have been written.
  void note_upload(const std::byte* data);
  /// Brings the declared bytes up to date, and says whether they are floats.
  bool flush(const std::byte* data);

  /// The shadows of the float at `data`.
  double* values(const std::byte* data, DType dtype);
  /// Null if every element of the allocation is exact.
  double* errors_if_any(const std::byte* data, DType dtype);
  double* errors(const std::byte* data, DType dtype);
  /// The number of elements from `data` to the end of its allocation.
  int64_t count_from(const std::byte* data, DType dtype);

 private:
  struct Block {
    std::shared_ptr<std::byte> declared;
    size_t bytes;
    bool is_uploaded = false;
    /// Known once it has a shadow.
    DType dtype = DType::Bool;
    std::shared_ptr<std::byte> values;
    std::shared_ptr<std::byte> errors;
    size_t shadow_bytes = 0;
  };
  /// A tensor may outlive its device.
  struct State {
    std::map<const std::byte*, Block> blocks;
    double spare;
  };

  Block& block_at(const std::byte* data);
  std::shared_ptr<std::byte> shadow_for(Block& block, DType dtype);
  static double* element(const Block& block, const std::shared_ptr<std::byte>& shadow, const std::byte* data,
                         DType dtype);

  Device* host_;
  std::shared_ptr<State> state_;
};

/// A row-major walk of `extent` over the doubles at `data`.
View dense_view(const double* data, const Extent& extent);
/// `view`, moved to its shadow at `data`.
View shadow_view(View view, const double* data);
void copy_elements(Device* host, const Extent& extent, const View& target, const View& source);
Extent flat_extent(int64_t count);

}  // namespace shardsim::internal
