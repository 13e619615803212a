#include "sim/judges/values/gradient_reference.hpp"

#include "core/exec/executor.hpp"

namespace shardsim::internal {
namespace {

/// The longest dimension stands for the longest sum in the backward, and the ranks for the longest across them.
int64_t longest_sum(const TrueGradients& truth) {
  int64_t longest = truth.code.world.size();
  for (const TrueGradients::Saved& saved : truth.saved) {
    for (const Dims& shape : saved.copy->shapes->shapes) {
      for (const int64_t size : shape) longest = std::max(longest, size);
    }
  }
  return longest;
}

}  // namespace

void GradientReference::work_out(std::span<const Observed> saved, const Machine& host) {
  World& world = host.world;
  for (size_t i = 0; i < saved.size(); ++i) {
    if (!world.covers(world.support(saved[i].classes()), truth_->saved[i].copy->ranks)) return;
  }
  Scheduler scheduler(truth_->code);
  actions_ = scheduler.advance();
  if (!scheduler.is_finished()) return;
  saved_ = std::vector(saved.begin(), saved.end());
  maps_ = &host.maps;
  terms_ = longest_sum(*truth_);
  gradients_ = run([](const Tensor& value, const Tensor&) { return value; }, host.backend.host());
  is_known_ = true;
}

std::optional<Tensor> GradientReference::errors(size_t leaf, int rank, const ErrorsOf& errors_of) {
  const Computation again = [&](const Lift& lift, Device* device) {
    const std::vector<Shards> tracked = run(lift, device);
    Tensors results;
    for (size_t i = 0; i < tracked.size(); ++i) {
      for (const int first : gradients_[i].map->slots->first_rank) results.push_back(tracked[i].on(first));
    }
    return results;
  };
  if (!std::exchange(has_tried_errors_, true)) errors_ = errors_of(again, terms_);
  if (!errors_) return std::nullopt;
  size_t entry = gradients_[leaf].map->slots->class_of[rank];
  for (size_t i = 0; i < leaf; ++i) entry += gradients_[i].map->slots->count();
  return (*errors_)[entry];
}

std::vector<Shards> GradientReference::run(const Lift& lift, Device* device) {
  HostBackend backend(device);
  const Machine machine(truth_->code.world, *maps_, backend);
  forget_results();
  for (size_t i = 0; i < saved_.size(); ++i) truth_->saved[i].copy->data = copy_of(saved_[i], lift);
  Executor executor(truth_->code, machine);
  executor.keeps_instructions = true;
  for (const Action& action : actions_) executor.run(action);
  executor.settle();
  if (executor.refusal) throw Refusal(executor.refusal->cause);
  std::vector<Shards> gradients;
  gradients.reserve(truth_->leaves.size());
  for (const TrueGradients::Leaf& leaf : truth_->leaves) gradients.push_back(leaf.truth->data);
  forget_results();
  return gradients;
}

void GradientReference::forget_results() {
  for (const TrueGradients::Saved& saved : truth_->saved) saved.copy->data = {};
  for (const Instruction& instruction : truth_->code.instructions) {
    for (const Local& output : instruction.outputs) output->data = {};
  }
}

/// The sharded run reads its own results where this one computes them again, so each counts as rounded once.
Shards GradientReference::copy_of(const Observed& value, const Lift& lift) const {
  Shards copy = value.shards;
  if (!value.value->is_placed()) {
    for (Tensor& block : copy.blocks) block = lift(block, block);
    return copy;
  }
  copy = {maps_->get(value.classes(), value.classes())};
  for (const int rank : value.classes()->first_rank) {
    const Whole whole = value.on(rank);
    copy.blocks.push_back(lift(whole.value, whole.spread.defined() ? whole.spread : whole.value));
  }
  return copy;
}

}  // namespace shardsim::internal
