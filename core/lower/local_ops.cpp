#include "core/lower/local_ops.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

std::string ranks_in_class(const Partition& classes, int wanted) {
  std::vector<int> ranks = classes.ranks();
  std::erase_if(ranks, [&](int rank) { return classes.class_of[rank] != wanted; });
  return describe_ranks(std::move(ranks));
}

Local emit_like(Code& code, const Local& model, Locals inputs, std::function<Tensors(Operands)> run) {
  Local result = code.make(model->dtype, model->shapes, model->sharing);
  code.emit(Compute{plain_kernel(code.world, std::move(run))}, std::move(inputs), {result});
  return result;
}

}  // namespace

std::shared_ptr<Kernel> plain_kernel(World& world, std::function<Tensors(Operands)> run) {
  auto ignoring_ranks = [run = std::move(run)](Operands operands, std::span<const int>, Device*) {
    return run(operands);
  };
  return std::make_shared<Kernel>(Kernel{std::move(ignoring_ranks), world.everyone()});
}

std::vector<Inferred> infer(World& world, const Kernel& kernel, const std::vector<Inferred>& inputs, Ranks ranks,
                            const Partition* apart, bool any_refusal_is_fault) {
  const Partition* classes = world.overlap(apart, ranks);
  for (const Inferred& input : inputs) classes = world.overlap(classes, input.shapes->classes);

  std::vector<Tensors> results(classes->count());
  std::vector<std::pair<int, std::string>> refusals;
  for (int index = 0; index < classes->count(); ++index) {
    const int rank = classes->first_rank[index];
    Tensors operands;
    for (const Inferred& input : inputs) operands.push_back(Tensor::abstract(input.shapes->on(rank), input.dtype));
    try {
      results[index] = kernel.run(operands, {&rank, 1}, nullptr);
    } catch (const Refusal& refusal) {
      refusals.emplace_back(index, refusal.what());
    }
  }
  if (!refusals.empty()) {
    const auto& [index, cause] = refusals.front();
    if (refusals.size() == results.size() && !any_refusal_is_fault) throw Refusal(cause);
    throw Fault("shape_mismatch", fmt::format("the call is refused on {}: {}", ranks_in_class(*classes, index), cause));
  }

  std::vector<std::vector<Dims>> shapes(results[0].size());
  for (int index = 0; index < classes->count(); ++index) {
    if (results[index].size() != shapes.size()) {
      throw Fault("shape_mismatch",
                  fmt::format("the call gives {} output(s) on {}, but {} on {}", shapes.size(),
                              ranks_in_class(*classes, 0), results[index].size(), ranks_in_class(*classes, index)));
    }
    for (size_t i = 0; i < shapes.size(); ++i) shapes[i].push_back(results[index][i].shape());
  }
  std::vector<Inferred> outputs;
  outputs.reserve(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    outputs.push_back({results[0][i].dtype(), world.shapes(classes, std::move(shapes[i]))});
  }
  return outputs;
}

Locals emit_kernel(Code& code, std::shared_ptr<const Kernel> kernel, Locals inputs) {
  std::vector<Inferred> operands;
  for (const Local& input : inputs) operands.push_back({input->dtype, input->shapes});
  Locals outputs;
  for (Inferred& output : infer(code.world, *kernel, operands, code.ranks, code.world.everyone(), false)) {
    outputs.push_back(code.make(output.dtype, std::move(output.shapes)));
  }
  code.emit(Compute{std::move(kernel)}, std::move(inputs), outputs);
  return outputs;
}

Local emit_sum(Code& code, const Local& a, const Local& b) {
  return emit_like(code, a, {a, b}, [](Operands x) { return Tensors{x[0] + x[1]}; });
}

Local emit_scaled(Code& code, const Local& x, double factor) {
  if (factor == 1) return x;
  return emit_like(code, x, {x}, [factor](Operands operands) { return Tensors{operands[0] * factor}; });
}

Local emit_full(Code& code, DType dtype, std::shared_ptr<const Shapes> shapes, Scalar value) {
  Local result = code.make(dtype, shapes, code.world.size());
  auto fill = [shapes = std::move(shapes), dtype, value](Operands, std::span<const int> ranks, Device* device) {
    return Tensors{full(shapes->on(ranks[0]), value, dtype, device)};
  };
  code.emit(Compute{std::make_shared<Kernel>(Kernel{std::move(fill), code.world.everyone()})}, {}, {result});
  return result;
}

Local emit_united(Code& code, const std::vector<std::pair<Ranks, Local>>& parts) {
  World& world = code.world;
  const Partition* classes = world.nobody();
  for (const auto& [ranks, part] : parts) classes = world.overlay(classes, world.overlap(part->shapes->classes, ranks));
  std::vector<Dims> shapes;
  for (const int rank : classes->first_rank) {
    const auto holder = std::ranges::find_if(parts, [&](const auto& part) { return part.first->has(rank); });
    shapes.push_back(holder->second->shape_on(rank));
  }
  const OnRanks all(code, world.support(classes));
  const Register& first = *parts[0].second;
  Local result = code.make(first.dtype, world.shapes(classes, std::move(shapes)), first.sharing);
  const auto pass = plain_kernel(world, [](Operands x) { return Tensors{x[0]}; });
  for (const auto& [ranks, part] : parts) {
    const OnRanks some(code, ranks);
    code.emit(Compute{pass}, {part}, {result});
  }
  return result;
}

}  // namespace shardsim::internal
