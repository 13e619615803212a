#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sim/model/training.hpp"

// Plain arithmetic on recorded tensors, which are contiguous and of float32 or float64, and on their names.
namespace shardsim::internal::training {

using Numbers = std::vector<double>;

inline double element(const Tensor& tensor, int64_t index) {
  return tensor.dtype() == DType::Float64 ? tensor.data<double>()[index] : tensor.data<float>()[index];
}

inline bool has_elements(const Tensor& tensor) { return tensor.defined() && tensor.numel() > 0; }
/// Whether it has one value, leaving out zeros, which may be padding.
bool is_constant(const Tensor& tensor);
bool are_identical(const Tensor& a, const Tensor& b);
uint64_t digest(const Tensor& tensor);
Numbers numbers_of(const Tensor& tensor);

/// These leave out what is not finite, except that a distance is infinite where only one side is.
double norm(std::span<const double> x);
double distance(std::span<const double> got, std::span<const double> wanted, double factor = 1);
/// The factor that brings `wanted` nearest to `got`; 1 if `wanted` is all zeros.
double best_factor(std::span<const double> got, std::span<const double> wanted);

Moments moments_of(std::span<const float> values);
void add(Moments& total, const Moments& part);

/// Of "blocks.0.weight": "blocks.0" and "weight".
std::string_view parent_of(std::string_view name);
std::string_view leaf_of(std::string_view name);
std::string child_of(std::string_view parent, std::string_view leaf);
/// Everything is inside the model, whose name is empty.
bool is_inside(std::string_view name, std::string_view module);
/// "a, b, c and 4 more".
std::string some_of(const std::vector<std::string>& names);

}  // namespace shardsim::internal::training
