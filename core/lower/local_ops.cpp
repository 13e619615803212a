#include "core/lower/local_ops.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

std::string ranks_in_class(const Partition& classes, int wanted) {
  std::vector<int> ranks = classes.ranks();
  std::erase_if(ranks, [&](int rank) { return classes.class_of[rank] != wanted; });
  return describe_ranks(std::move(ranks));
}

Local emit_like(Code& code, const Local& model, Locals inputs, Kernel kernel) {
  Local result = code.make(model->dtype, model->shapes, model->sharing);
  code.emit(Compute{std::make_shared<const Kernel>(std::move(kernel))}, std::move(inputs), {result});
  return result;
}

}  // namespace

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
    throw ShapeMismatch(fmt::format("the call is refused on {}: {}", ranks_in_class(*classes, index), cause));
  }

  std::vector<std::vector<Dims>> shapes(results[0].size());
  for (int index = 0; index < classes->count(); ++index) {
    if (results[index].size() != shapes.size()) {
      throw ShapeMismatch(fmt::format("the call gives {} output(s) on {}, but {} on {}", shapes.size(),
                                      ranks_in_class(*classes, 0), results[index].size(),
                                      ranks_in_class(*classes, index)));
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
  return emit_like(code, a, {a, b}, {Kernel::Sum{}, code.world.everyone()});
}

Local emit_scaled(Code& code, const Local& x, double factor) {
  if (factor == 1) return x;
  return emit_like(code, x, {x}, {Kernel::Scale{factor}, code.world.everyone()});
}

Local emit_full(Code& code, DType dtype, std::shared_ptr<const Shapes> shapes, Scalar value) {
  Local result = code.make(dtype, shapes, code.world.size());
  Kernel fill{Kernel::Constant{dtype, std::move(shapes), value}, code.world.everyone()};
  code.emit(Compute{std::make_shared<const Kernel>(std::move(fill))}, {}, {result});
  return result;
}

Local emit_united(Code& code, const std::vector<std::pair<Ranks, Local>>& parts) {
  World& world = code.world;
  std::vector<const Partition*> layers;
  layers.reserve(parts.size());
  for (const auto& [ranks, part] : parts) layers.push_back(world.overlap(part->shapes->classes, ranks));
  const Partition* classes = world.overlay(layers);
  std::vector<Dims> shapes(classes->count());
  for (size_t i = 0; i < parts.size(); ++i) {
    for (const int rank : layers[i]->first_rank) shapes[classes->class_of[rank]] = parts[i].second->shape_on(rank);
  }
  const OnRanks all(code, world.support(classes));
  const Register& first = *parts[0].second;
  Local result = code.make(first.dtype, world.shapes(classes, std::move(shapes)), first.sharing);
  const auto pass = std::make_shared<const Kernel>(Kernel{Kernel::Pass{}, world.everyone()});
  for (const auto& [ranks, part] : parts) {
    const OnRanks some(code, ranks);
    code.emit(Compute{pass}, {part}, {result});
  }
  return result;
}

}  // namespace shardsim::internal
