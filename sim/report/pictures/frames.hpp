#pragma once

#include "core/plan/plan.hpp"
#include "sim/model/pictures.hpp"
#include "sim/report/pictures/block_map.hpp"

namespace shardsim::internal {

/// Where a tensor lies at one point of a plan.
struct Frame {
  /// The step that led here; empty for the first frame.
  std::string step;
  std::shared_ptr<const BlockMap> blocks;
};

/// "all_gather over dp+tp".
std::string describe_call(CollectiveKind kind, const Mesh& mesh, const MeshDims& dims);

/// The source, then the layout after each step.
std::vector<Frame> draw_plan(const Spec& from, const Plan& plan, BlockMaps& maps);

/// For a user's own plan: the source, what the ranks really hold after each step that can be run, and then the target.
std::vector<Frame> draw_move(const MovePicture& move, BlockMaps& maps);

}  // namespace shardsim::internal
