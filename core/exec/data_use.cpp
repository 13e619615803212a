#include "core/exec/data_use.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "core/base/random.hpp"

namespace shardsim::internal {
namespace {

/// PyTorch keeps the result of these for their gradient, where the kernels here take the operand.
constexpr auto differentiated_from_result = std::to_array<std::string_view>(
    {"exp", "exp2", "expm1", "log_softmax", "reciprocal", "relu", "rsqrt", "sigmoid", "sqrt", "tanh"});

uint64_t with_dims(uint64_t hash, const Dims& dims) {
  hash = mix(hash, dims.size());
  for (const int64_t size : dims) hash = mix(hash, size);
  return hash;
}

uint64_t hash_of_call(const Kernel& kernel, Operands operands, int rank) {
  uint64_t hash = kernel.work.index();
  if (const auto* forward = std::get_if<Kernel::Forward>(&kernel.work)) {
    hash = mix(mix(hash, forward->op->name), forward->args.hash());
    if (forward->local_shapes) hash = with_dims(hash, forward->local_shapes->on(rank));
  } else {
    const auto& gradient = std::get<Kernel::Gradient>(kernel.work);
    hash = mix(mix(hash, gradient.op->name), gradient.args.hash());
    for (const std::vector<bool>* flags : {&gradient.wanted, &gradient.reached}) {
      for (const bool flag : *flags) hash = mix(hash, flag ? 1 : 0);
    }
  }
  for (const Tensor& operand : operands)
    hash = with_dims(with_dims(mix(hash, static_cast<uint64_t>(operand.dtype())), operand.shape()), operand.strides());
  return hash;
}

/// A sum or an average passes only an op that is affine in those operands together.
bool shows_affine(const AxisRule& rule) {
  const auto is_summed = [](const Placement& one) {
    return one.is_partial(Reduction::Sum) || one.is_partial(Reduction::Avg);
  };
  return std::ranges::all_of(rule.outputs, is_summed) &&
         std::ranges::all_of(rule.inputs, [&](const Placement& one) { return is_summed(one) || one.is_replicate(); });
}

/// A gradient function may load an operand that its result does not depend on. Where the op is affine in some operands,
/// the gradient of each depends on none of them.
void drop_idle_reads(const Kernel::Gradient& call, Operands operands, std::vector<bool>& reads) {
  const size_t count = call.wanted.size();
  if (!call.op->rules || call.kept_outputs == 0 ||
      std::count(reads.begin(), reads.begin() + std::ssize(call.wanted), true) == 0)
    return;
  const Operands outputs = operands.subspan(count, call.kept_outputs);
  std::vector<AxisRule> rules =
      call.op->rules({operands.first(count), outputs, local_args(*call.op, call.args, outputs[0].shape())});
  std::erase_if(rules, std::not_fn(shows_affine));
  for (size_t operand = 0; operand < count; ++operand) {
    bool is_needed = false;
    for (size_t wanted = 0; wanted < count; ++wanted) {
      const auto has_both = [&](const AxisRule& rule) {
        return rule.inputs[operand].is_partial() && rule.inputs[wanted].is_partial();
      };
      is_needed = is_needed || (call.wanted[wanted] && std::ranges::none_of(rules, has_both));
    }
    reads[operand] = reads[operand] && is_needed;
  }
}

DataUse watch_call(const Kernel& kernel, Operands operands, int rank) {
  Tensors watched;
  for (const Tensor& operand : operands)
    watched.push_back(Tensor::watched(operand.shape(), operand.strides(), operand.dtype()));
  const auto* forward = std::get_if<Kernel::Forward>(&kernel.work);
  DataUse use{std::vector(operands.size(), true)};
  for (const Tensor& result : kernel.run(watched, {&rank, 1}, nullptr)) {
    const auto viewed = std::ranges::find_if(watched, [&](const Tensor& one) { return result.is_view_of(one); });
    if (viewed == watched.end() || (forward != nullptr && forward->op->always_copies)) {
      use.results.push_back({Tensor::abstract(result.shape(), result.dtype()).strides()});
      continue;
    }
    viewed->note_read();
    use.results.push_back({result.strides(), static_cast<int>(viewed - watched.begin())});
  }
  if (forward != nullptr) return use;

  const auto& gradient = std::get<Kernel::Gradient>(kernel.work);
  for (size_t i = 0; i < gradient.wanted.size() + gradient.kept_outputs; ++i) use.reads[i] = watched[i].was_read();
  drop_idle_reads(gradient, operands, use.reads);
  if (gradient.kept_outputs == 1 && std::ranges::count(differentiated_from_result, gradient.op->name) > 0) {
    use.reads[0] = false;
    use.reads[1] = true;
  }
  return use;
}

}  // namespace

const DataUse& DataUses::of(const Kernel& kernel, Operands operands, int rank) {
  const uint64_t hash = hash_of_call(kernel, operands, rank);
  if (const auto known = by_call_.find(hash); known != by_call_.end()) return known->second;
  return by_call_.emplace(hash, watch_call(kernel, operands, rank)).first->second;
}

}  // namespace shardsim::internal
