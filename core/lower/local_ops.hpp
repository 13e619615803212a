#pragma once

#include "core/exec/code.hpp"
#include "core/ops/op.hpp"

// Emits work that each rank does alone, on the code's current ranks.
namespace shardsim::internal {

struct Inferred {
  DType dtype;
  std::shared_ptr<const Shapes> shapes;
};

/// What `kernel` gives on each class of `ranks` that has its own operand shapes, or is its own class of `apart`.
/// Throws ShapeMismatch if only some ranks refuse (or any, with `any_refusal_is_fault`), and Refusal if all do.
std::vector<Inferred> infer(World& world, const Kernel& kernel, const std::vector<Inferred>& inputs, Ranks ranks,
                            const Partition* apart, bool any_refusal_is_fault);

Locals emit_kernel(Code& code, std::shared_ptr<const Kernel> kernel, Locals inputs);
Local emit_sum(Code& code, const Local& a, const Local& b);
Local emit_scaled(Code& code, const Local& x, double factor);
Local emit_full(Code& code, DType dtype, std::shared_ptr<const Shapes> shapes, Scalar value);

/// One register from several, each on its own ranks.
Local emit_united(Code& code, const std::vector<std::pair<Ranks, Local>>& parts);

}  // namespace shardsim::internal
