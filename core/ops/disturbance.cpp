#include "core/ops/disturbance.hpp"

#include <utility>

namespace shardsim::internal {
namespace {

const Disturbance::Function*& current() {
  thread_local const Disturbance::Function* function = nullptr;
  return function;
}

}  // namespace

Disturbance::Disturbance(const Function& disturb) : outer_(std::exchange(current(), &disturb)) {}

Disturbance::~Disturbance() { current() = outer_; }

Tensor disturbed(const Tensor& term) { return current() != nullptr && *current() ? (*current())(term) : term; }

}  // namespace shardsim::internal
