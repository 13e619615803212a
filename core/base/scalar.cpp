#include "core/base/scalar.hpp"

#include <fmt/format.h>

#include <cmath>

namespace shardsim::internal {

std::string to_string(const Scalar& value, DType dtype) {
  if (value.dtype() == DType::Bool) return value.integer() != 0 ? "true" : "false";
  if (value.dtype() == DType::Int64) return std::to_string(value.integer());
  if (std::isnan(value.real())) return "nan";
  if (compute_type(dtype) == DType::Float32) return fmt::format("{}", static_cast<float>(value.real()));
  return fmt::format("{}", value.real());
}

}  // namespace shardsim::internal
