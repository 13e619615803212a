#include "sim/input/step_kinds.hpp"

#include <fmt/format.h>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/permutation.hpp"

namespace shardsim::internal {

/// The arguments of one step. One that is null counts as left out.
class StepArgs {
 public:
  StepArgs(const std::string& name, const Node& step, size_t operand_count, const Meshes& meshes)
      : name(name), step(step), operand_count(operand_count), meshes(meshes), args_(step.find("args")) {}

  std::optional<Node> find(std::string_view key) const {
    std::optional<Node> found = args_ ? args_->find(key) : std::nullopt;
    return found && found->is_null() ? std::nullopt : found;
  }
  Node at(std::string_view key) const {
    if (std::optional<Node> found = find(key)) return *found;
    place().fail(fmt::format(R"({} needs "{}" in its "args")", name, key));
  }
  Node place() const { return args_.value_or(step); }
  int64_t integer(std::string_view key, int64_t fallback) const { return find(key) ? at(key).as_integer() : fallback; }

  /// As JSON; empty if there is none.
  std::string tag() const {
    const std::optional<Node> tag = find("tag");
    if (!tag) return "";
    if (tag->is_number()) {
      // 4.0 meets 4.
      const Scalar number = tag->as_scalar();
      if (static_cast<double>(number.integer()) == number.real()) return std::to_string(number.integer());
    }
    return tag->dump();
  }

  /// What "mesh_dim" names. It may be left out on a mesh of one dimension.
  MeshAxes axes() const {
    const Mesh& root = meshes.root(step);
    if (!find("mesh_dim") && (root.ndim() == 1 || name == "barrier")) return {root, root.all_dims()};
    return meshes.dims_named(at("mesh_dim"), root);
  }

  const std::string& name;
  const Node& step;
  const size_t operand_count;
  const Meshes& meshes;

 private:
  std::optional<Node> args_;
};

namespace {

template <class Plain>
Operation read_plain(const StepArgs& /*args*/) {
  return Plain{};
}

Operation read_redistribute(const StepArgs& args) {
  operation::Redistribute move{read_placements(args.at("placements"))};
  // Here null is the root mesh, and not an argument that is left out.
  if (const std::optional<Node> mesh = args.place().find("to_mesh")) move.to_mesh = args.meshes.named_or_root(*mesh);
  return move;
}

Operation read_to_local(const StepArgs& args) {
  const std::optional<Node> grad = args.find("grad_placements");
  return operation::ToLocal{grad ? std::optional(read_placements(*grad)) : std::nullopt};
}

Operation read_from_local(const StepArgs& args) {
  const Mesh& mesh = args.find("mesh") ? args.meshes.chosen_by(args.place()) : args.meshes.root(args.step);
  operation::FromLocal crossing{mesh, Placements(mesh.ndim())};
  if (const auto placements = args.find("placements")) crossing.placements = read_placements(*placements, mesh);
  if (const auto shape = args.find("shape")) crossing.shape = read_shape(*shape);
  if (const auto grad = args.find("grad_placements")) crossing.grad_placements = read_placements(*grad, mesh);
  return crossing;
}

Operation read_unshard(const StepArgs& args) {
  return operation::Unshard{args.find("mesh_dim") ? std::optional(args.axes()) : std::nullopt, args.tag(),
                            args.place().origin()};
}

Operation read_backward_step(const StepArgs& args) {
  return operation::Backward{args.find("accumulate") && args.at("accumulate").as_bool()};
}

BackwardAs read_backward(const StepArgs& args) {
  const std::optional<Node> node = args.find("backward");
  const std::string word = node ? folded(node->as_string()) : args.name;
  if (word == "identity") return BackwardAs::Identity;
  if (word == "all_reduce") return args.name == "identity" ? BackwardAs::AllReduce : BackwardAs::Adjoint;
  args.at("backward").fail(unknown_name("backward", word, {"identity", "all_reduce"}));
}

Operation read_collective(const StepArgs& args) {
  const MeshAxes axes = args.axes();
  operation::Collective collective{axes, {.kind = *collective_named(args.name), .tag = args.tag()}};
  RankCollective& call = collective.call;
  if (const std::optional<Node> node = args.find("reduce_op")) {
    const Reduction reduction = node->blame([&] { return parse_reduction(node->as_string()); });
    if (reduction == Reduction::Norm || reduction == Reduction::Masked)
      node->fail("expected sum, avg, max, min or product");
    call.reduction = Placement::partial(reduction);
  }
  if (const std::optional<Node> flag = args.find("async")) call.is_async = flag->as_bool();
  call.split_dim = args.integer("split_dim", args.integer("dim", 0));
  call.concat_dim = args.integer("concat_dim", args.integer("dim", 0));
  if (args.operand_count == 2 && call.split_dim != call.concat_dim)
    args.step.fail("with split sizes, split_dim and concat_dim must be the same");
  if (const auto source = args.find("src"))
    call.source = static_cast<int>(source->as_integer(0, axes.group_size() - 1));
  if (call.kind == CollectiveKind::PermuteRanks)
    call.sources = read_permutation(args.step.at("args"), axes.group_size());
  if (call.kind == CollectiveKind::AllReduce) collective.backward = read_backward(args);
  return collective;
}

Operation read_identity(const StepArgs& args) {
  operation::Identity identity{.backward = read_backward(args)};
  if (identity.backward == BackwardAs::AllReduce || args.find("mesh_dim")) identity.group = args.axes();
  return identity;
}

Operation read_coordinate(const StepArgs& args) { return operation::Coordinate{args.axes()}; }

Operation read_group_size(const StepArgs& args) { return operation::GroupSize{args.axes()}; }

Operation read_message_end(const StepArgs& args) {
  const MeshAxes axes = args.axes();
  operation::MessageEnd end{
      .is_send = args.name.ends_with("send"), .blocks = !args.name.starts_with('i'), .group = axes, .tag = args.tag()};
  const char* peer_key = end.is_send ? "dst" : "src";
  const std::optional<Node> peer = args.find(peer_key);
  if (peer.has_value() == args.find("shift").has_value())
    args.step.fail(fmt::format(R"({} needs either "{}" or "shift")", args.name, peer_key));
  if (peer) end.peer = static_cast<int>(peer->as_integer(0, axes.group_size() - 1));
  end.shift = args.integer("shift", 0);
  if (const auto dtype = args.find("dtype")) end.dtype = read_dtype(*dtype);
  if (!end.is_send) end.dtype = end.dtype.value_or(DType::Float32);
  if (!end.is_send || args.find("shape")) end.shape = read_shape(args.at("shape"));
  if (const auto batch = args.find("batch")) {
    end.batch = batch->as_string();
    if (end.batch.empty()) batch->fail("a name cannot be empty");
  }
  return end;
}

Operation read_on_trust(const StepArgs& args) { return operation::OnTrust{args.at("reason").as_string()}; }

StepKind batchable(StepKind kind) {
  kind.args.emplace_back("batch");
  return kind;
}

}  // namespace

void check_operand_count(const std::string& name, const Node& step, size_t count, size_t least, size_t most) {
  if (count >= least && count <= most) return;
  const std::string wanted = least == most      ? std::to_string(least)
                             : most == SIZE_MAX ? fmt::format("at least {}", least)
                                                : fmt::format("{} to {}", least, most);
  step.find("in").value_or(step).fail(fmt::format(R"({} takes {} tensor(s) in "in", not {})", name, wanted, count));
}

Operation StepKind::read(const std::string& name, const Node& step, size_t operand_count, const Meshes& meshes) const {
  if (const std::optional<Node> given = step.find("args")) given->allow_keys(args);
  if (const std::optional<Node> rule = step.find("rule")) rule->fail(fmt::format("{} takes no rule", name));
  check_operand_count(name, step, operand_count, least_operands, most_operands);
  return read_args({name, step, operand_count, meshes});
}

const std::map<std::string, StepKind, std::less<>>& step_kinds() {
  constexpr size_t any = SIZE_MAX;
  static const StepKind send{read_message_end, 1, 1, "self", {"mesh_dim", "dst", "shift", "tag", "shape", "dtype"}};
  static const StepKind receive{read_message_end, 0, 0, "", {"mesh_dim", "src", "shift", "tag", "shape", "dtype"}};
  static const std::map<std::string, StepKind, std::less<>> kinds{
      {"check", {read_plain<operation::Check>, 1, any, "tensors...", {}}},
      {"on_trust", {read_on_trust, 0, 1, "[subject]", {"reason"}}},
      {"leaf", {read_plain<operation::Leaf>, 1, 1, "self", {}}},
      {"backward", {read_backward_step, 1, 2, "output, [gradient]", {"accumulate"}}},
      {"redistribute", {read_redistribute, 1, 1, "self", {"placements", "to_mesh"}}},
      {"to_local", {read_to_local, 1, 1, "self", {"grad_placements"}}},
      {"from_local", {read_from_local, 1, 1, "self", {"placements", "shape", "mesh", "grad_placements"}}},
      {"unshard", {read_unshard, 1, any, "tensors...", {"mesh_dim", "tag"}}},
      {"reshard", {read_plain<operation::Reshard>, 1, any, "tensors...", {}}},
      {"all_reduce", {read_collective, 1, 1, "self", {"mesh_dim", "reduce_op", "tag", "backward", "async"}}},
      {"all_gather", {read_collective, 1, 1, "self", {"mesh_dim", "dim", "tag", "async"}}},
      {"reduce_scatter", {read_collective, 1, 1, "self", {"mesh_dim", "dim", "reduce_op", "tag", "async"}}},
      {"all_to_all",
       {read_collective, 1, 2, "self, [split_sizes]", {"mesh_dim", "dim", "split_dim", "concat_dim", "tag", "async"}}},
      {"broadcast", {read_collective, 1, 1, "self", {"mesh_dim", "src", "tag", "async"}}},
      {"barrier", {read_collective, 0, 0, "", {"mesh_dim", "tag", "async"}}},
      {"permute_ranks", {read_collective, 1, 1, "self", {"mesh_dim", "shift", "pairs", "tag", "async"}}},
      {"identity", {read_identity, 1, 1, "self", {"mesh_dim", "backward"}}},
      {"coordinate", {read_coordinate, 0, 0, "", {"mesh_dim"}}},
      {"group_size", {read_group_size, 0, 0, "", {"mesh_dim"}}},
      {"send", send},
      {"isend", batchable(send)},
      {"recv", receive},
      {"irecv", batchable(receive)},
      {"wait", {read_plain<operation::Wait>, 0, any, "[names...]", {}}}};
  return kinds;
}

}  // namespace shardsim::internal
