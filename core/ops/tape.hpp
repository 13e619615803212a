#pragma once

#include "core/ops/op.hpp"

namespace shardsim::internal {

/// Runs ops on local tensors as they are called, and can then take gradients back through them.
class Tape final : public Composer {
 public:
  /// Value i is `inputs[i]`, and `wanted` says which need a gradient. The ops that are run must outlive the tape.
  explicit Tape(Operands inputs, const std::vector<bool>& wanted = {});

  Values inputs() const;
  const Tensor& tensor(Value value) const { return slots_[value.id].tensor; }
  Tensors tensors(const Values& values) const;
  /// `args` are bound.
  Values run(const Op& op, const Values& inputs, Args args);
  /// As `Op::gradient`, for the tape's inputs.
  Tensors backward(const Values& outputs, Operands output_grads) const;

  Values call_all(std::string_view op, const Values& inputs, const Args& args) override;
  Dims shape(Value value) const override { return tensor(value).shape(); }
  DType dtype(Value value) const override { return tensor(value).dtype(); }
  bool is_sharded(Value /*value*/, int /*dim*/) const override { return false; }
  Value positions(Value like, int dim) override;
  Value reduced(Value value) override { return value; }

 private:
  struct Slot {
    Tensor tensor;
    bool needs_grad;
  };
  struct Step {
    const Op* op;
    Values inputs;
    Values outputs;
    Args args;
  };

  Value add(Tensor tensor, bool needs_grad);

  int input_count_;
  std::vector<Slot> slots_;
  /// Only the calls that a gradient passes through.
  std::vector<Step> steps_;
};

}  // namespace shardsim::internal
