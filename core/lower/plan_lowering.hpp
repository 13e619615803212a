#pragma once

#include "core/exec/code.hpp"
#include "core/plan/plan.hpp"

namespace shardsim::internal {

/// How many ranks of the world hold each shard of a layout, if all copies of the mesh are alike.
int sharing_of(const Mesh& mesh, const Layout& layout);

/// The collective that carries out one step of a plan, for one operand.
Collective lower_step(World& world, const Mesh& mesh, const PlanStep& step, DType dtype);

/// Emits a plan. `name` is what messages call the operand.
Local emit_plan(Code& code, const Mesh& mesh, const Plan& plan, Local input, const std::string& name);

}  // namespace shardsim::internal
