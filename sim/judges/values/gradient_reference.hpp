#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/exec/machine.hpp"
#include "core/exec/schedule.hpp"
#include "core/lower/tape.hpp"
#include "sim/judges/values/observed.hpp"
#include "sim/judges/values/rounding.hpp"

namespace shardsim::internal {

/// Runs the code for the true gradients on the host: once for their values, and again if their errors are asked for.
class GradientReference {
 public:
  using ErrorsOf = std::function<std::optional<Tensors>(const Computation&, int64_t terms)>;

  explicit GradientReference(std::shared_ptr<TrueGradients> truth) : truth_(std::move(truth)) {}

  const TrueGradients& truth() const { return *truth_; }
  /// `saved` are the values that the code reads, as the sharded run computed them.
  void work_out(std::span<const Observed> saved, const Machine& host);
  /// False if some ranks that it needs take no part, or lack a whole value.
  bool is_known() const { return is_known_; }

  /// Whole, on each rank.
  const Shards& gradient(size_t leaf) const { return gradients_[leaf]; }
  /// Nothing if there is no memory to work them out.
  std::optional<Tensor> errors(size_t leaf, int rank, const ErrorsOf& errors_of);
  /// How many terms its longest sum may have.
  int64_t terms() const { return terms_; }

 private:
  /// On `device`, from what `lift` makes of the saved values.
  std::vector<Shards> run(const Lift& lift, Device* device);
  Shards copy_of(const Observed& value, const Lift& lift) const;
  void forget_results();

  std::shared_ptr<TrueGradients> truth_;
  std::vector<Observed> saved_;
  SlotMaps* maps_ = nullptr;
  std::vector<Action> actions_;
  bool is_known_ = false;
  int64_t terms_ = 1;
  std::vector<Shards> gradients_;
  bool has_tried_errors_ = false;
  /// For each leaf, those of each slot of its gradient.
  std::optional<Tensors> errors_;
};

}  // namespace shardsim::internal
