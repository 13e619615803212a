#include "sim/runtime/written_plan.hpp"

#include "core/lower/local_ops.hpp"
#include "sim/runtime/written_forms.hpp"

namespace shardsim::internal {

Local emit_written_step(Code& code, const WrittenStep& step, const Spec& from, const Local& input) {
  if (step.is_exchange()) return emit_listed_sends(code, step.sends, input, shape_of_nothing(from.shape()));
  const Ranks members = code.world.ranks_of(step.axes.mesh);
  const Ranks others = code.world.minus(code.ranks, members);
  const OnRanks takers(code, members);
  Local result = emit_collective(code, call_of(code.world, step, from), input);
  return others->empty() ? result : emit_united(code, {{members, result}, {others, input}});
}

std::function<std::vector<Piece>(int rank)> pieces_of_step(World& world, const WrittenStep& step, const Spec& from,
                                                           const Local& input) {
  if (step.is_exchange())
    return [all = pieces_of_sends(step.sends, *input, world.size())](int rank) { return all[rank]; };
  return [call = call_of(world, step, from), mesh = step.axes.mesh, input](int rank) {
    if (mesh.has(rank)) return pieces_for(call, *input, rank);
    const Dims origin = Dims::filled(input->shape_on(rank).size(), 0);
    return std::vector<Piece>{{rank, origin, origin, input->shape_on(rank)}};
  };
}

}  // namespace shardsim::internal
