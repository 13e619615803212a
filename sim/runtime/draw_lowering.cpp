// The random numbers of a step.
#include <fmt/format.h>

#include "core/base/random.hpp"
#include "core/ops/draws.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "sim/runtime/leaf_source.hpp"
#include "sim/runtime/step_lowering.hpp"

namespace shardsim::internal {
namespace {

Fill fill_for(const operation::Call& call) {
  if (call.op->draw == Draw::Kept) return fill::Chance{1 - call.args.real("p")};
  return call.op->draw == Draw::Uniform ? Fill(fill::Uniform{}) : Fill(fill::Random{});
}

}  // namespace

Value StepLowering::draw(const operation::Call& call, const Value& like) {
  const DType dtype = drawn_dtype(*call.op, call.args, like->dtype());
  Value drawn;
  if (like->is_placed()) {
    if (call.same_on)
      refuse(R"("same_on" is for a per-rank tensor; {} is placed, so its replicas draw alike anyway)", like->name);
    const Spec& spec = like->spec();
    const Spec placed(spec.mesh(), spec.shape(), dtype, drawn_placements(spec.placements()));
    drawn = load({.spec = placed, .fill = fill_for(call)}, mix(seed_, 0));
  } else {
    const Partition* alike = call.same_on ? engine_.groups_of(*call.same_on)->partition : code_.world.each_alone();
    const auto source = [alike, dtype, fill = fill_for(call), seed = seed_,
                         shapes = like->local->shapes](std::span<const int> ranks) {
      const Dims& shape = shapes->on(ranks[0]);
      Tensor block = Tensor::empty(shape, dtype, serial_host(), std::ssize(ranks));
      for (int64_t row = 0; row < block.batch(); ++row) {
        const int first_alike = alike->first_rank[alike->class_of[ranks[row]]];
        copy_into(block.rows(row), filled(shape, dtype, fill, mix(seed, first_alike)));
      }
      return block;
    };
    drawn = lowering_.draw_like(like, dtype, alike, {source});
  }
  drawn->name = fmt::format("the draw for {}", like->name);
  return drawn;
}

}  // namespace shardsim::internal
