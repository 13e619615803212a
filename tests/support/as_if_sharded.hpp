#pragma once

#include "core/ops/registry.hpp"
#include "core/ops/tape.hpp"

namespace shardsim::internal {

struct BoundCall {
  const Op* op;
  Tensors inputs;
  Args args;
};

/// Local tensors that claim to be sharded, so that an op decomposes.
class AsIfSharded final : public Composer {
 public:
  explicit AsIfSharded(const Tensors& inputs) : tape(inputs) {}

  Handles call_all(std::string_view op, const Handles& inputs, const Args& args) override {
    if (op.starts_with('_')) {
      internal_calls.push_back(
          {&builtin(op), tape.tensors(inputs), builtin(op).bind(args, static_cast<int>(inputs.size()))});
    }
    return tape.call_all(op, inputs, args);
  }
  Dims shape(Handle value) const override { return tape.shape(value); }
  DType dtype(Handle value) const override { return tape.dtype(value); }
  bool is_sharded(Handle value, int /*dim*/) const override { return !shape(value).empty(); }
  Handle positions(Handle like, int dim) override { return tape.positions(like, dim); }
  Handle reduced(Handle value) override { return value; }

  Tape tape;
  std::vector<BoundCall> internal_calls;
};

}  // namespace shardsim::internal
