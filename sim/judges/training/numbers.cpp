#include "sim/judges/training/numbers.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <functional>

namespace shardsim::internal::training {
namespace {

std::string_view bytes_of(const Tensor& tensor) {
  return {tensor.data<char>(), static_cast<size_t>(tensor.numel()) * size_of(tensor.dtype())};
}

}  // namespace

bool is_constant(const Tensor& tensor) {
  double known = 0;
  for (int64_t i = 0; i < tensor.numel(); ++i) {
    const double value = element(tensor, i);
    if (known == 0) known = value;
    if (value != 0 && value != known) return false;
  }
  return true;
}

bool are_identical(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  return a.shape() == b.shape() && a.dtype() == b.dtype() && (a.bytes() == b.bytes() || bytes_of(a) == bytes_of(b));
}

uint64_t digest(const Tensor& tensor) { return std::hash<std::string_view>()(bytes_of(tensor)); }

Numbers numbers_of(const Tensor& tensor) {
  Numbers numbers(tensor.numel());
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = element(tensor, static_cast<int64_t>(i));
  return numbers;
}

double norm(std::span<const double> x) {
  double squares = 0;
  for (const double value : x) squares += std::isfinite(value) ? value * value : 0;
  return std::sqrt(squares);
}

double distance(std::span<const double> got, std::span<const double> wanted, double factor) {
  double squares = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) != std::isfinite(wanted[i])) return HUGE_VAL;
    const double gap = std::isfinite(got[i]) ? got[i] - factor * wanted[i] : 0;
    squares += gap * gap;
  }
  return std::sqrt(squares);
}

double best_factor(std::span<const double> got, std::span<const double> wanted) {
  double products = 0;
  double squares = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (!std::isfinite(got[i]) || !std::isfinite(wanted[i])) continue;
    products += got[i] * wanted[i];
    squares += wanted[i] * wanted[i];
  }
  return squares > 0 ? products / squares : 1;
}

Moments moments_of(std::span<const float> values) {
  Moments moments{.count = static_cast<double>(values.size())};
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    moments.sum += value;
    moments.magnitudes += std::abs(value);
    moments.signed_squares += value * std::abs(value);
    moments.squares += value * value;
    moments.fourth_powers += value * value * value * value;
  }
  return moments;
}

void add(Moments& total, const Moments& part) {
  total.count += part.count;
  total.sum += part.sum;
  total.magnitudes += part.magnitudes;
  total.signed_squares += part.signed_squares;
  total.squares += part.squares;
  total.fourth_powers += part.fourth_powers;
}

std::string_view parent_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

std::string child_of(std::string_view parent, std::string_view leaf) {
  return parent.empty() ? std::string(leaf) : fmt::format("{}.{}", parent, leaf);
}

bool is_inside(std::string_view name, std::string_view module) {
  return module.empty() || (name.starts_with(module) && name.substr(module.size()).starts_with('.'));
}

std::string some_of(const std::vector<std::string>& names) {
  constexpr size_t most = 3;
  const std::string first = fmt::to_string(fmt::join(std::span(names).first(std::min(most, names.size())), ", "));
  return names.size() <= most ? first : fmt::format("{} and {} more", first, names.size() - most);
}

}  // namespace shardsim::internal::training
