#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "core/base/dtype.hpp"

namespace shardsim::internal {

/// A Python number: a bool, an integer (exact to 64 bits) or a float. Its kind takes part in type promotion.
class Scalar {
 public:
  Scalar() = default;
  Scalar(bool value) : dtype_(DType::Bool), integer_(value ? 1 : 0), real_(value ? 1 : 0) {}
  template <std::signed_integral T>
  Scalar(T value) : integer_(value), real_(static_cast<double>(value)) {}
  Scalar(double value) : dtype_(DType::Float64), real_(value) {}

  /// Bool, Int64 or Float64.
  DType dtype() const { return dtype_; }
  double real() const { return real_; }
  /// A float is cut towards zero; one that no integer can hold gives the lowest integer.
  int64_t integer() const {
    if (dtype_ != DType::Float64) return integer_;
    return real_ > -0x1p63 && real_ < 0x1p63 ? static_cast<int64_t>(real_) : INT64_MIN;
  }

  friend bool operator==(const Scalar&, const Scalar&) = default;

 private:
  DType dtype_ = DType::Int64;
  int64_t integer_ = 0;
  double real_ = 0;
};

/// The shortest text that reads back as the same value of `dtype`: "true", "3", "0.1", "nan".
std::string to_string(const Scalar& value, DType dtype = DType::Float64);

}  // namespace shardsim::internal
