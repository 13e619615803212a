#pragma once

#include <cmath>

#include "core/tensor/tensor.hpp"
#include "sim/judges/values/tracking/shadow_memory.hpp"

namespace shardsim::internal {

/// A tensor's values, and how far rounding may have moved each, on the host. Floats are float64.
struct Tracked {
  Tensor values;
  /// Undefined if all are exact.
  Tensor errors;
};

/// The error of an element that lies within rounding of a pole or an overflow. Its square is still finite.
inline constexpr double unbounded_error = 1e150;

/// A device that computes every float in float64, whatever its dtype says, and carries an *error* with each element.
/// Each kernel adds its own rounding, from the sizes of the terms that make that element, to what its operands' errors
/// cause. Errors add as squares, like a random walk: a worst case would soon outgrow the values. Every op and gradient
/// is made of these kernels, so none needs an analysis of its own. Only one thread may use it.
class Tracker final : public Device {
 public:
  /// Whose rounding the errors stand for.
  enum class Rounding : uint8_t { OfDeclaredTypes, OfFloat64 };

  /// Its tensors and their shadows may take `budget` bytes; past that, any call throws OverBudget.
  Tracker(Device* host, Rounding rounding, double budget) : host_(host), rounding_(rounding), memory_(host, budget) {}

  /// A host tensor on this device. It has been rounded once at the size of `rounded_at`, if that is defined.
  Tensor adopt(const Tensor& x, const Tensor& rounded_at = {});
  Tracked read(const Tensor& x);

  double spare_bytes() const { return memory_.spare_bytes(); }
  /// The largest finite value that a pointwise kernel has made.
  double largest() const { return largest_; }
  /// How many times larger the errors would be if the coarsest dtype so far did the rounding.
  double coarseness() const { return 2 * epsilon(coarsest_) / unit(coarsest_); }
  /// Whether floats have been downloaded, as for a user's kernel. What comes back from there has lost its errors.
  bool has_lost_track() const { return has_lost_track_; }

  bool is_host() const override { return false; }
  std::shared_ptr<std::byte> allocate(size_t bytes) override { return memory_.allocate(bytes); }
  void upload(std::byte* target, const std::byte* host_source, size_t bytes) override;
  void download(std::byte* host_target, const std::byte* source, size_t bytes) override;

  void map(const MapCall& call) override;
  void reduce(const LineCall& call, Reducer reducer) override;
  void scan(const LineCall& call) override;
  void argsort(const LineCall& call, bool descending) override;
  void matmul(const MatmulCall& call) override;
  void gather(const IndexCall& call) override;
  void scatter_add(const IndexCall& call) override;

 private:
  /// The error of one rounding, relative to the value: about ten standard deviations of it. In float64 there is room
  /// for a hundred times that, which covers errors that do not add at random.
  double unit(DType dtype) const { return rounding_ == Rounding::OfFloat64 ? 0x1p-44 : 2 * epsilon(dtype); }
  /// The square of the error that a sum of `terms` terms adds, relative to its squared terms and result.
  double sum_variance(DType dtype, int64_t terms) const {
    return unit(dtype) * unit(dtype) * std::max(1.0, static_cast<double>(terms) / 4);
  }
  static double error_from(double variance) {
    return variance < unbounded_error * unbounded_error ? std::sqrt(variance) : unbounded_error;
  }
  static double finite_square(double x) { return std::isfinite(x) ? x * x : 0; }

  Tensor scratch(int64_t count);
  View values_of(const View& view);
  LineCall values_of(const LineCall& call, bool gives_floats);
  void map_floats(const MapCall& call);
  void copy_floats(const MapCall& call);
  /// Adds to `variance` the square of how far each result moves when operand `input` moves by its error, either way.
  void add_effect_of(int input, MapCall wide, const View& errors, const double* results, double* variance);
  void add_own_rounding(const MapCall& call, const MapCall& wide, const double* results, double* variance);

  Device* host_;
  Rounding rounding_;
  ShadowMemory memory_;
  double largest_ = 0;
  DType coarsest_ = DType::Float64;
  bool has_lost_track_ = false;
};

}  // namespace shardsim::internal
