#include "sim/runtime/step.hpp"

#include <fmt/format.h>

#include "sim/input/fields.hpp"

namespace shardsim::internal {
namespace {

std::optional<Placements> grad_placements(const Step& step, const Mesh& mesh) {
  const std::optional<Node> node = step.find_arg("grad_placements");
  return node ? std::optional(read_placements(*node, mesh)) : std::nullopt;
}

Values redistribute(const Step& step) {
  const Value value = step.input();
  return {step.lowering().redistribute(value, read_placements(step.arg("placements"), value->spec().mesh()))};
}

Values to_local(const Step& step) {
  const Value value = step.input();
  return {step.lowering().to_local(value, grad_placements(step, value->spec().mesh()))};
}

Values from_local(const Step& step) {
  const Mesh& mesh = step.find_arg("mesh") ? step.meshes.chosen_by(step.node.at("args")) : step.meshes.root(step.node);
  const std::optional<Node> placements = step.find_arg("placements");
  const std::optional<Node> shape = step.find_arg("shape");
  return {step.lowering().from_local(
      step.input(), mesh, placements ? read_placements(*placements, mesh) : Placements(mesh.ndim()),
      shape ? std::optional(read_shape(*shape)) : std::nullopt, grad_placements(step, mesh))};
}

Values unshard(const Step& step) {
  const Values values = step.inputs(1, SIZE_MAX);
  const Mesh& mesh = values[0]->spec().mesh();
  const Groups* groups = step.groups(mesh);
  if (!(groups->mesh == mesh)) refuse("{} is on a mesh that has no dimension {}", values[0]->name, groups->name());
  // Only shards go into the flat gather. Any other operand is brought to `R` alone, which a replica does for nothing.
  const auto is_sharded = [&](const Value& value) {
    if (!(value->spec().mesh() == mesh))
      refuse("unshard is given {} and {}, which are on different meshes", values[0]->name, value->name);
    return std::ranges::all_of(groups->dims, [&](int dim) { return value->spec().placements()[dim].is_shard(); });
  };
  Values unit;
  std::ranges::copy_if(values, std::back_inserter(unit), is_sharded);
  const Values gathered = unit.empty() ? unit : step.lowering().unshard(unit, groups->dims, step.tag());
  Values results;
  auto next = gathered.begin();
  for (const Value& value : values) {
    if (is_sharded(value)) {
      results.push_back(*next++);
      continue;
    }
    Placements placements = value->spec().placements();
    for (const int dim : groups->dims) placements[dim] = Placement::replicate();
    results.push_back(step.lowering().redistribute(value, placements));
  }
  return results;
}

Values reshard(const Step& step) {
  step.lowering().reshard(step.inputs(1, SIZE_MAX));
  return {};
}

}  // namespace

Values Step::inputs(size_t least, size_t most) const {
  const std::vector<Node> items = node.find("in") ? node.at("in").items() : std::vector<Node>{};
  if (items.size() < least || items.size() > most) {
    const std::string wanted = least == most      ? std::to_string(least)
                               : most == SIZE_MAX ? fmt::format("at least {}", least)
                                                  : fmt::format("{} to {}", least, most);
    node.find("in").value_or(node).fail(
        fmt::format(R"({} takes {} tensor(s) in "in", not {})", op, wanted, items.size()));
  }
  Values values;
  for (const Node& item : items) values.push_back(names.read(item));
  return values;
}

void Step::allow_args(const std::vector<std::string_view>& keys) const {
  if (const std::optional<Node> args = node.find("args")) args->allow_keys(keys);
  if (const std::optional<Node> rule = node.find("rule")) rule->fail(fmt::format("{} takes no rule", op));
}

std::optional<Node> Step::find_arg(std::string_view key) const {
  const std::optional<Node> args = node.find("args");
  std::optional<Node> found = args ? args->find(key) : std::nullopt;
  return found && found->is_null() ? std::nullopt : found;
}

Node Step::arg(std::string_view key) const {
  if (std::optional<Node> found = find_arg(key)) return *found;
  node.find("args").value_or(node).fail(fmt::format(R"({} needs "{}" in its "args")", op, key));
}

std::string Step::tag() const {
  const std::optional<Node> tag = find_arg("tag");
  if (!tag) return "";
  if (tag->is_number()) {
    // 4.0 meets 4.
    const Scalar number = tag->as_scalar();
    if (static_cast<double>(number.integer()) == number.real()) return std::to_string(number.integer());
  }
  return tag->dump();
}

const Groups* Step::groups(const Mesh& preferred) const {
  if (!find_arg("mesh_dim") && (preferred.ndim() == 1 || op == "barrier")) {
    return engine.world.groups(preferred, preferred.all_dims());
  }
  const auto [mesh, dims] = meshes.dims_named(arg("mesh_dim"), preferred);
  return engine.world.groups(mesh, dims);
}

const StepKinds& step_kinds() {
  static const StepKinds kinds = [] {
    StepKinds all{{"check", {nullptr, "tensors...", {}}},
                  {"backward", {nullptr, "loss", {}}},
                  {"redistribute", {redistribute, "self", {"placements"}}},
                  {"to_local", {to_local, "self", {"grad_placements"}}},
                  {"from_local", {from_local, "self", {"placements", "shape", "mesh", "grad_placements"}}},
                  {"unshard", {unshard, "tensors...", {"mesh_dim", "tag"}}},
                  {"reshard", {reshard, "tensors...", {}}}};
    all.merge(communication_steps());
    return all;
  }();
  return kinds;
}

const StepKind* find_step(std::string_view name) {
  const auto found = step_kinds().find(name);
  return found != step_kinds().end() && found->second.lower != nullptr ? &found->second : nullptr;
}

}  // namespace shardsim::internal
