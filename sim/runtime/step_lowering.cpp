#include "sim/runtime/step_lowering.hpp"

#include "core/base/text.hpp"
#include "core/ops/draws.hpp"
#include "core/tensor/scratch_meter.hpp"
#include "sim/runtime/leaf_source.hpp"
#include "sim/runtime/written_forms.hpp"

namespace shardsim::internal {
namespace {

/// As shape inference sees them: a placed tensor whole, and a per-rank one on one rank.
double largest_bytes(const Values& values) {
  int64_t largest = 0;
  for (const Value& value : values) {
    const auto add = [&](const Dims& shape) { largest = std::max(largest, product(shape) * size_of(value->dtype())); };
    if (value->is_placed()) {
      add(value->spec().shape());
    } else {
      std::ranges::for_each(value->local->shapes->shapes, add);
    }
  }
  return static_cast<double>(largest);
}

MeshDims gathered_dims(const operation::Unshard& unshard, const Value& first) {
  const Mesh& mesh = first->spec().mesh();
  if (!unshard.axes) {
    if (mesh.ndim() != 1) unshard.args_origin.fail(R"(unshard needs "mesh_dim" in its "args")");
    return mesh.all_dims();
  }
  const auto& [named_mesh, named_dims] = *unshard.axes;
  MeshDims dims;
  for (const int dim : named_dims) {
    const auto found = std::ranges::find(mesh.names(), named_mesh.names()[dim]);
    if (found != mesh.names().end()) dims.push_back(static_cast<int>(found - mesh.names().begin()));
  }
  if (dims.size() == named_dims.size()) return dims;
  if (!(named_mesh == mesh)) refuse("{} is on a mesh that has no dimension {}", first->name, unshard.axes->name());
  return named_dims;
}

}  // namespace

Value StepLowering::load(const TensorDeclaration& tensor, uint64_t seed) {
  auto [varies, load] = leaf_source(code_.world, tensor.spec, tensor.fill, seed);
  Value value = lowering_.load(tensor.spec, varies, std::move(load));
  value->requires_grad = tensor.requires_grad;
  return value;
}

Values StepLowering::lower(const Operation& operation, const Values& operands, const std::string& name) {
  const auto lower_kind = [&]<class Kind>(const Kind& kind) -> Values {
    if constexpr (requires { this->apply(kind, operands); }) {
      return apply(kind, operands);
    } else if constexpr (std::is_same_v<Kind, operation::Check>) {
      return operands;
    } else if constexpr (std::is_same_v<Kind, operation::Unreadable>) {
      throw InputError(kind.error);
    } else {
      if constexpr (std::is_same_v<Kind, operation::MessageEnd>) {
        if (kind.blocks) {
          const Value value = lowering_.wait(post(kind, operands, name));
          return kind.is_send ? Values{} : Values{value};
        }
      }
      throw std::logic_error("this step needs the names of a program");
    }
  };
  return std::visit(lower_kind, operation);
}

Values StepLowering::apply(const operation::Call& call, const Values& operands) {
  if (call.op->draws_for(operands.size())) {
    const std::optional<Rule> rule = call.forced_rule ? std::optional(with_draw(*call.forced_rule)) : std::nullopt;
    return apply(operation::Call{call.op, call.args, rule}, {operands[0], draw(call, operands[0])});
  }
  const ScratchMeter meter;
  Values results = lowering_.call(*call.op, operands, call.args, call.forced_rule ? &*call.forced_rule : nullptr);
  // The estimate of memory already allows for operands and results, and for widening them.
  if (meter.largest_bytes() > 2 * std::max(largest_bytes(operands), largest_bytes(results))) {
    engine_.allow_for_scratch(meter.largest_bytes() * (operands[0]->is_placed() ? 1 : code_.ranks->population[0]));
  }
  for (const Value& result : results) {
    if (const int dims = result->local->shape_on(code_.ranks->low()).size(); dims > limits::tensor_dims) {
      refuse("{} gives {} dimensions, past the limit of {}", call.op->name, dims, limits::tensor_dims);
    }
  }
  return results;
}

Values StepLowering::apply(const operation::ForEach& each, const Values& operands) {
  Values results;
  for (size_t element = 0; element < each.calls.size(); ++element) {
    Values own;
    size_t first = 0;
    for (const size_t size : each.list_sizes) {
      own.push_back(operands[first + (size == 1 ? 0 : element)]);
      first += size;
    }
    std::ranges::move(apply(each.calls[element], own), std::back_inserter(results));
  }
  return results;
}

Values StepLowering::apply(const operation::Redistribute& move, const Values& operands) {
  const Mesh& mesh = move.to_mesh ? *move.to_mesh : operands[0]->spec().mesh();
  const Placements placements = placements_on(mesh, move.placements);
  return {move.to_mesh ? lowering_.hand_over(operands[0], mesh, placements)
                       : lowering_.redistribute(operands[0], placements)};
}

Values StepLowering::apply(const operation::ToLocal& crossing, const Values& operands) {
  const Mesh& mesh = operands[0]->spec().mesh();
  std::optional<Placements> grad_placements;
  if (crossing.grad_placements) grad_placements = placements_on(mesh, *crossing.grad_placements);
  return {lowering_.to_local(operands[0], grad_placements)};
}

Values StepLowering::apply(const operation::FromLocal& crossing, const Values& operands) {
  return {
      lowering_.from_local(operands[0], crossing.mesh, crossing.placements, crossing.shape, crossing.grad_placements)};
}

Values StepLowering::apply(const operation::Unshard& unshard, const Values& operands) {
  const Mesh& mesh = operands[0]->spec().mesh();
  const MeshDims dims = gathered_dims(unshard, operands[0]);
  // Only shards go into the flat gather. Any other operand is brought to `R` alone, which a replica does for nothing.
  const auto is_sharded = [&](const Value& value) {
    if (!(value->spec().mesh() == mesh)) {
      refuse("unshard is given {} and {}, which are on different meshes", operands[0]->name, value->name);
    }
    return std::ranges::all_of(dims, [&](int dim) { return value->spec().placements()[dim].is_shard(); });
  };
  Values unit;
  std::ranges::copy_if(operands, std::back_inserter(unit), is_sharded);
  const Values gathered = unit.empty() ? unit : lowering_.unshard(unit, dims, unshard.tag);
  Values results;
  auto next = gathered.begin();
  for (const Value& value : operands) {
    if (is_sharded(value)) {
      results.push_back(*next++);
      continue;
    }
    Placements placements = value->spec().placements();
    for (const int dim : dims) placements[dim] = Placement::replicate();
    results.push_back(lowering_.redistribute(value, placements));
  }
  return results;
}

Values StepLowering::apply(const operation::OnTrust& trust, const Values& /*operands*/) {
  supervisor_.warn_of_weak_check(trust.reason);
  return {};
}

Values StepLowering::apply(const operation::Reshard& /*reshard*/, const Values& operands) {
  lowering_.reshard(operands);
  return {};
}

}  // namespace shardsim::internal
