#pragma once

#include "core/plan/plan.hpp"
#include "sim/input/move_entry.hpp"
#include "sim/model/pictures.hpp"
#include "sim/report/pictures/block_map.hpp"

namespace shardsim::internal {

/// "all_gather over dp+tp".
std::string describe_call(CollectiveKind kind, const Mesh& mesh, const MeshDims& dims);

/// The source, then the layout after each step.
std::vector<Frame> draw_plan(const Spec& from, const Plan& plan, BlockMaps& maps);

/// The source, what the ranks really hold after each step that can be run, and then the target.
std::vector<Frame> draw_written_plan(const Spec& from, const Spec& to, const std::vector<WrittenStep>& plan,
                                     BlockMaps& maps);

}  // namespace shardsim::internal
