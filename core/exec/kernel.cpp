#include "core/exec/kernel.hpp"

#include <algorithm>

#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

/// One block's run of any kind of kernel.
struct BlockRun {
  Tensors operator()(const Kernel::Forward& call) const {
    if (!call.local_shapes) return call.op->forward(operands, call.args);
    return call.op->forward(operands, local_args(*call.op, call.args, call.local_shapes->on(ranks[0])));
  }

  Tensors operator()(const Kernel::Gradient& call) const {
    const auto& [op, args, wanted, reached, kept] = call;
    const Operands given = operands.first(wanted.size());
    const Tensors fresh = kept == 0 ? op->forward(given, args) : Tensors{};
    const Operands results = kept == 0 ? Operands(fresh) : operands.subspan(wanted.size(), kept);
    Tensors incoming(reached.size());
    for (size_t i = 0, next = wanted.size() + kept; i < reached.size(); ++i) {
      if (reached[i]) incoming[i] = operands[next++];
    }
    Tensors all = op->gradient({given, results, incoming, local_args(*op, args, results[0].shape()), wanted});
    Tensors asked_for;
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) asked_for.push_back(std::move(all[i]));
    }
    return asked_for;
  }

  Tensors operator()(const Kernel::Pass& /*pass*/) const { return {operands[0]}; }
  Tensors operator()(const Kernel::Sum& /*sum*/) const { return {operands[0] + operands[1]}; }
  Tensors operator()(const Kernel::Scale& scale) const { return {operands[0] * scale.factor}; }
  Tensors operator()(const Kernel::Constant& constant) const {
    return {full(constant.shapes->on(ranks[0]), constant.value, constant.dtype, device)};
  }

  Tensors operator()(const Kernel::Coordinate& coordinate) const {
    const Tensor block = Tensor::empty({}, DType::Int64, serial_host(), std::ssize(ranks));
    std::ranges::transform(ranks, block.data<int64_t>(), [&](int rank) { return coordinate.groups->index_of(rank); });
    return {to_device(block, device)};
  }

  Tensors operator()(const Kernel::Load& load) const {
    const Tensor shards = load.source(ranks);
    return {shards.device() == device && shards.is_contiguous() ? shards : to_device(shards, device)};
  }

  Operands operands;
  std::span<const int> ranks;
  Device* device;
};

}  // namespace

Tensors Kernel::run(Operands operands, std::span<const int> ranks, Device* device) const {
  return std::visit(BlockRun{operands, ranks, device}, work);
}

}  // namespace shardsim::internal
