#include "core/lower/handover_lowering.hpp"

#include <fmt/format.h>

#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "core/exec/folding.hpp"
#include "core/lower/local_ops.hpp"
#include "core/lower/plan_lowering.hpp"
#include "core/ops/registry.hpp"

namespace shardsim::internal {
namespace {

Tensors fold_stacked(Operands inputs, const Args& args) {
  const Tensor& stack = inputs[0];
  Dims shape = stack.shape();
  shape.erase(0);
  Tensors pieces;
  for (int64_t i = 0; i < stack.shape()[0]; ++i) pieces.push_back(reshape(narrow(stack, 0, i, 1), shape));
  Placement partial = Placement::partial(static_cast<Reduction>(args.integer("reduction")));
  partial.order = args.real("order");
  return {cast(fold_pieces(pieces, partial, args.integer("divisor")), stack.dtype())};
}

Local emit_local_op(Code& code, const Op& op, Args args, Local input) {
  auto kernel = std::make_shared<const Kernel>(Kernel{Kernel::Forward{&op, std::move(args)}, code.world.everyone()});
  return emit_kernel(code, std::move(kernel), {std::move(input)})[0];
}

Local emit_fold(Code& code, const Layout& pending, Local stack) {
  static const Op fold = [] {
    Op op{"_fold_pieces"};
    op.forward = fold_stacked;
    return op;
  }();
  const MeshDims dims = pending.pending();
  const Placement& partial = pending.placement(dims[0]);
  return emit_local_op(code, fold,
                       {{"reduction", Scalar(static_cast<int>(partial.reduction))},
                        {"order", Scalar(partial.order)},
                        {"divisor", Scalar(averaged_count(pending, dims))}},
                       std::move(stack));
}

/// The shards of `layout`, and nothing on the other current ranks.
std::shared_ptr<const Shapes> shapes_or_nothing(Code& code, const Mesh& mesh, const Layout& layout) {
  World& world = code.world;
  const std::shared_ptr<const Shapes> shards = world.shapes(mesh, layout);
  const Partition* classes = world.overlay(world.overlap(shards->classes, world.ranks_of(mesh)), code.ranks);
  std::vector<Dims> shapes;
  shapes.reserve(classes->count());
  for (const int rank : classes->first_rank)
    shapes.push_back(mesh.has(rank) ? shards->on(rank) : shape_of_nothing(layout.shape()));
  return world.shapes(classes, std::move(shapes));
}

Local emit_direct_sends(Code& code, const Spec& from, const Spec& to, const std::shared_ptr<const DirectSends>& sends,
                        const Local& input, const std::string& name) {
  World& world = code.world;
  const Partition* geometry =
      sends->has_choice_of_senders()
          ? world.each_alone()
          : world.overlay(world.by_coordinates(to.mesh(), splitting_dims(sends->to())), code.ranks);
  const std::string title = fmt::format("{} to {}", from.mesh().joined_names(from.mesh().all_dims()),
                                        to.mesh().joined_names(to.mesh().all_dims()));
  auto collective = std::make_shared<Collective>(
      Collective{sends->elements() > 0 ? CollectiveKind::Exchange : CollectiveKind::Chunk,
                 world.named_group(title, code.ranks),
                 {Route{[sends](int rank, const Shards&) { return sends->pieces_for(rank); }, geometry}}});
  collective->bytes = std::ceil(sends->elements() * size_of(input->dtype));
  collective->detail = fmt::format("{} from {} to {}", to_string(from.shape()), to_string(from.placements()),
                                   to_string(to.placements()));
  collective->names = {name};
  Local output = code.make(input->dtype, shapes_or_nothing(code, to.mesh(), sends->to()),
                           sends->has_choice_of_senders() ? 1 : sharing_of(to.mesh(), sends->to()));
  Local operand = padded_with_nothing(code, input, world.ranks_of(from.mesh()), sends->from().shape());
  code.emit(std::move(collective), {std::move(operand)}, {output});
  return output;
}

}  // namespace

Local padded_with_nothing(Code& code, const Local& value, Ranks holders, const Dims& whole_shape) {
  const Ranks others = code.world.minus(code.ranks, holders);
  if (others->empty()) return value;
  const OnRanks empty_handed(code, others);
  const Local nothing = emit_full(code, value->dtype, code.world.uniform(shape_of_nothing(whole_shape)), 0);
  return emit_united(code, {{holders, value}, {others, nothing}});
}

Local emit_handover(Code& code, const Spec& from, const Spec& to, const Handover& handover, Local input,
                    const std::string& name) {
  {
    const OnRanks senders(code, code.world.ranks_of(from.mesh()));
    input = emit_plan(code, from.mesh(), handover.before, std::move(input), name);
    if (handover.sends_pieces)
      input = emit_local_op(code, builtin("unsqueeze"), {{"dim", Scalar(0)}}, std::move(input));
  }
  Local arrived = emit_direct_sends(code, from, to, handover.sends, input, name);
  const OnRanks receivers(code, code.world.ranks_of(to.mesh()));
  if (handover.sends_pieces) arrived = emit_fold(code, from.layout(), std::move(arrived));
  // Later steps take a register's shapes for those of its spec, on every rank.
  Local result = code.make(arrived->dtype, code.world.shapes(to.mesh(), handover.arrived), arrived->sharing);
  code.emit(Compute{std::make_shared<const Kernel>(Kernel{Kernel::Pass{}, code.world.everyone()})},
            {std::move(arrived)}, {result});
  return emit_plan(code, to.mesh(), handover.after, std::move(result), name);
}

}  // namespace shardsim::internal
