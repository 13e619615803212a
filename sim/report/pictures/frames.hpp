#pragma once

#include "core/plan/handover.hpp"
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
/// The step that takes the tensor to the other mesh.
std::string describe_sends(const Handover& handover);

/// The source, then the layout after each step.
std::vector<Frame> draw_plan(const Spec& from, const Plan& plan, BlockMaps& maps);
std::vector<Frame> draw_handover(const Spec& from, const Spec& to, const Handover& handover, BlockMaps& maps);

/// For a user's own plan: the source, what the ranks really hold after each step that can be run, and then the target.
std::vector<Frame> draw_move(const MovePicture& move, BlockMaps& maps);

}  // namespace shardsim::internal
