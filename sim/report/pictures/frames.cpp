#include "sim/report/pictures/frames.hpp"

#include <fmt/format.h>

#include <set>

#include "core/base/text.hpp"
#include "core/lower/handover_lowering.hpp"
#include "sim/report/pictures/provenance.hpp"
#include "sim/runtime/written_forms.hpp"
#include "sim/runtime/written_plan.hpp"

namespace shardsim::internal {
namespace {

BlockMap map_of(const Provenance& provenance, const Spec& from, const Register& value) {
  const int ranks = from.mesh().world_size();
  BlockMap map = map_blocks(from.shape(), provenance.boxes());
  std::vector<int> jumbled;
  for (int rank = 0; rank < ranks; ++rank) {
    if (!provenance.is_in_order(rank, value.shape_on(rank))) jumbled.push_back(rank);
  }
  if (!jumbled.empty()) map.title = "out of order, or padded, on " + describe_ranks(jumbled);
  return map;
}

Frame remark(std::string step, std::string note) {
  return {std::move(step), std::make_shared<const BlockMap>(BlockMap{.notes = {std::move(note)}})};
}

void add_written_steps(const Spec& from, const WrittenPlan& plan, std::vector<Frame>& frames) {
  World world(from.mesh().world_size());
  Code code(world);
  Local value = padded_with_nothing(code, code.make(from.dtype(), world.shapes(from.mesh(), from.layout())),
                                    world.ranks_of(from.mesh()), from.shape());
  Provenance provenance(from);
  std::set<int> reduced;
  for (const WrittenStep& step : plan) {
    const std::string name = describe_call(step.call.kind, step.axes.mesh, step.axes.dims);
    const RankCollective call = call_of(world, step, from);
    const Local input = value;
    try {
      value = emit_written_step(code, step, from, input);
    } catch (const ShapeMismatch& mismatch) {
      return frames.push_back(remark(name, mismatch.what()));
    }
    if (!provenance.follow(pieces_of_step(world, step, from, input)))
      return frames.push_back(remark(name, "there are too many pieces to draw"));
    BlockMap map = map_of(provenance, from, *value);
    const bool reduces = call.kind == CollectiveKind::AllReduce || call.kind == CollectiveKind::ReduceScatter;
    for (int dim = 0; dim < from.mesh().ndim(); ++dim) {
      const bool is_pending = from.placements()[dim].is_partial() && !reduced.contains(dim);
      if (reduces && spans(world, *call.groups, from.mesh(), dim)) {
        reduced.insert(dim);
        if (!is_pending)
          map.notes.push_back("reduced over " + from.mesh().names()[dim] + ", where nothing was pending");
      } else if (is_pending && from.mesh().shape()[dim] > 1) {
        map.notes.push_back(describe_pending(from.mesh(), from.layout(), dim));
      }
    }
    frames.push_back({name, std::make_shared<const BlockMap>(std::move(map))});
  }
}

}  // namespace

std::string describe_call(CollectiveKind kind, const Mesh& mesh, const MeshDims& dims) {
  return fmt::format("{}{}{}", name_of(kind), dims.empty() ? "" : " over ", mesh.joined_names(dims));
}

std::string describe_sends(const Handover& handover) {
  if (!handover.sends_anything()) return "chunk";
  return handover.sends_pieces ? "exchange of every piece" : "exchange";
}

std::vector<Frame> draw_plan(const Spec& from, const Plan& plan, BlockMaps& maps) {
  std::vector<Frame> frames{{"", maps.of(from.mesh(), from.layout())}};
  for (const PlanStep& step : plan.steps) {
    frames.push_back({fmt::format("{}, {}", describe_call(step.kind, from.mesh(), step.dims),
                                  describe_bytes(step.bytes(from.dtype()))),
                      maps.of(from.mesh(), step.to)});
  }
  return frames;
}

std::vector<Frame> draw_handover(const Spec& from, const Spec& to, const Handover& handover, BlockMaps& maps) {
  std::vector<Frame> frames = draw_plan(from, handover.before, maps);
  frames.push_back({fmt::format("{}, {}", describe_sends(handover),
                                describe_bytes(handover.sends->elements() * size_of(from.dtype()))),
                    maps.of(to.mesh(), handover.arrived)});
  if (!(handover.arrived == to.layout())) frames.push_back({"chunk", maps.of(to.mesh(), to.layout())});
  return frames;
}

std::vector<Frame> draw_move(const MovePicture& move, BlockMaps& maps) {
  const auto& [from, to, plan, complaint] = move;
  if (!plan && !(from.mesh() == to.mesh())) return draw_handover(from, to, plan_handover(from, to), maps);
  if (!plan) return draw_plan(from, make_plan(from.layout(), to.layout()), maps);
  std::vector<Frame> frames{{"", maps.of(from.mesh(), from.layout())}};
  add_written_steps(from, *plan, frames);
  frames.push_back({"should be", maps.of(to.mesh(), to.layout())});
  return frames;
}

}  // namespace shardsim::internal
