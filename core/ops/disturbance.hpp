#pragma once

#include <functional>

#include "core/tensor/tensor.hpp"

// Two terms of a gradient that cancel inside an op leave a rounding error which no change to the op's operands shows.
// A gradient passes such a term, or the rounded result it comes from, through `disturbed`, so a check can measure it.
namespace shardsim::internal {

/// While it lives, `disturbed` applies its function on this thread.
class Disturbance {
 public:
  using Function = std::function<Tensor(const Tensor&)>;

  /// `disturb` may be empty, and must outlive this.
  explicit Disturbance(const Function& disturb);
  Disturbance(const Disturbance&) = delete;
  Disturbance& operator=(const Disturbance&) = delete;
  ~Disturbance();

 private:
  const Function* outer_;
};

/// `term` itself, unless a Disturbance is alive.
Tensor disturbed(const Tensor& term);

}  // namespace shardsim::internal
