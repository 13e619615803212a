#pragma once

#include "core/ops/op.hpp"

namespace shardsim::internal {

/// Runs ops on local tensors as they are called, and can then take gradients back through them.
class Tape final : public Composer {
 public:
  /// Handle i is `inputs[i]`, and `wanted` says which need a gradient. The ops that are run must outlive the tape.
  explicit Tape(Operands inputs, const std::vector<bool>& wanted = {});

  Handles inputs() const;
  const Tensor& tensor(Handle value) const { return slots_[value.id].tensor; }
  Tensors tensors(const Handles& values) const;
  /// `args` are bound.
  Handles run(const Op& op, const Handles& inputs, Args args);
  /// As `Op::gradient`, for the tape's inputs.
  Tensors backward(const Handles& outputs, const GradientCall& call) const;

  Handles call_all(std::string_view op, const Handles& inputs, const Args& args) override;
  Dims shape(Handle value) const override { return tensor(value).shape(); }
  DType dtype(Handle value) const override { return tensor(value).dtype(); }
  bool is_sharded(Handle /*value*/, int /*dim*/) const override { return false; }
  Handle positions(Handle like, int dim) override;
  Handle reduced(Handle value) override { return value; }

 private:
  struct Slot {
    Tensor tensor;
    bool needs_grad;
  };
  struct Step {
    const Op* op;
    Handles inputs;
    Handles outputs;
    Args args;
  };

  Handle add(Tensor tensor, bool needs_grad);

  int input_count_;
  std::vector<Slot> slots_;
  /// Only the calls that a gradient passes through.
  std::vector<Step> steps_;
};

}  // namespace shardsim::internal
