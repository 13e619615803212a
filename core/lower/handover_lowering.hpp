#pragma once

#include <string>

#include "core/exec/code.hpp"
#include "core/plan/handover.hpp"

// Emits moves in which ranks give up a tensor, or get one that they had no part of.
namespace shardsim::internal {

/// `value` on the ranks `holders`, and an empty tensor on the other current ranks.
Local padded_with_nothing(Code& code, const Local& value, Ranks holders, const Dims& whole_shape);

/// The current ranks are those of both meshes. The result is on those of the target's. `name` is what messages call the
/// operand.
Local emit_handover(Code& code, const Spec& from, const Spec& to, const Handover& handover, Local input,
                    const std::string& name);

}  // namespace shardsim::internal
