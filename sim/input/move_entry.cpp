#include "sim/input/move_entry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <cmath>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/permutation.hpp"

namespace shardsim::internal {
namespace {

using Kind = CollectiveKind;

constexpr int64_t most_swept_pairs = 1 << 20;
constexpr size_t most_sends = 1 << 16;

Kind read_kind(const Node& blamed, const std::string& name, std::initializer_list<Kind> allowed) {
  std::vector<std::string> known;
  for (const Kind kind : allowed) {
    if (name == name_of(kind)) return kind;
    known.emplace_back(name_of(kind));
  }
  blamed.fail(unknown_name("collective", name, known));
}

/// What `"*"` lets each mesh dimension be; nothing for any other value.
Placements swept_choices(const Node& node, const Dims& shape, bool is_source) {
  if (!node.is_string() || node.as_string() != "*") return {};
  Placements choices{Placement::replicate()};
  for (int dim = 0; dim < shape.size(); ++dim) choices.push_back(Placement::shard(dim));
  if (is_source) choices.push_back(Placement::partial());
  return choices;
}

double count_lists(const Placements& choices, const Mesh& mesh) {
  return choices.empty() ? 1 : std::pow(static_cast<double>(choices.size()), mesh.ndim());
}

std::vector<Spec> read_specs(const Node& node, const Placements& choices, const Spec& whole) {
  if (choices.empty()) return {node.blame([&] { return whole.with(read_placements(node, whole.mesh())); })};
  const Dims grid = Dims::filled(whole.mesh().ndim(), static_cast<int64_t>(choices.size()));
  std::vector<Spec> specs;
  for (int64_t index = 0; index < product(grid); ++index) {
    Placements placements;
    for (const int64_t choice : unravel(index, grid)) placements.push_back(choices[choice]);
    specs.push_back(whole.with(placements));
  }
  return specs;
}

/// One number for each dimension of the tensor.
Dims read_corner(const Node& node, const Spec& whole) {
  Dims corner = read_shape(node);
  if (corner.size() != whole.shape().size()) {
    node.fail(fmt::format("expected {} number(s), one for each dimension of {}", whole.shape().size(),
                          to_string(whole.shape())));
  }
  return corner;
}

std::vector<ListedSend> read_sends(const Node& list, const Spec& whole) {
  const std::vector<Node> items = list.items();
  if (items.size() > most_sends) list.fail(fmt::format("past the limit of {} sends", most_sends));
  const Dims origin = Dims::filled(whole.shape().size(), 0);
  std::vector<ListedSend> sends;
  for (const Node& node : items) {
    node.allow_keys({"from", "to", "source", "target", "shape"});
    const auto read_rank = [&](std::string_view key) {
      return static_cast<int>(node.at(key).as_integer(0, whole.mesh().world_size() - 1));
    };
    ListedSend& send = sends.emplace_back(ListedSend{read_rank("from"), read_rank("to"), origin, origin});
    if (const auto source = node.find("source")) send.source = read_corner(*source, whole);
    if (const auto target = node.find("target")) send.target = read_corner(*target, whole);
    if (const auto shape = node.find("shape")) send.shape = read_corner(*shape, whole);
  }
  return sends;
}

/// `whole` is on the mesh that a name of a dimension is looked for in first.
WrittenStep read_plan_step(const Node& node, const Spec& whole, const Meshes& meshes) {
  const Node op = node.at("op");
  RankCollective call{read_kind(op, op.as_string(),
                                {Kind::AllGather, Kind::ReduceScatter, Kind::Chunk, Kind::AllReduce, Kind::AllToAll,
                                 Kind::PermuteRanks, Kind::Exchange})};
  if (call.kind == Kind::Exchange) {
    node.allow_keys({"op", "sends"});
    // If it threw inside the braces, GCC 12 would destroy the axes twice.
    std::vector<ListedSend> sends = read_sends(node.at("sends"), whole);
    return {std::move(call), {meshes.root(node), {}}, std::move(sends)};
  }
  call.pads = true;
  const auto read_dim = [&](std::string_view key) {
    const Node dim = node.at(key);
    return dim.blame([&] { return wrap_dim(dim.as_integer(), whole.shape().size()); });
  };
  if (call.kind == Kind::AllReduce) {
    node.allow_keys({"op", "mesh_dim"});
  } else if (call.kind == Kind::PermuteRanks) {
    node.allow_keys({"op", "mesh_dim", "shift", "pairs"});
  } else if (call.kind == Kind::AllToAll) {
    node.allow_keys({"op", "mesh_dim", "split_dim", "concat_dim"});
    call.split_dim = read_dim("split_dim");
    call.concat_dim = read_dim("concat_dim");
  } else {
    node.allow_keys({"op", "mesh_dim", "dim"});
    call.split_dim = call.concat_dim = read_dim("dim");
  }
  const MeshAxes axes = meshes.dims_named(node.at("mesh_dim"), whole.mesh());
  if (call.kind == Kind::PermuteRanks) call.sources = read_permutation(node, axes.group_size());
  return {std::move(call), axes};
}

ShardValues read_shards(const Node& node, int ranks) {
  ShardValues shards;
  for (const Node& shard : node.items()) {
    std::vector<Scalar>& values = shards.emplace_back();
    for (const Node& value : shard.items()) values.push_back(value.as_scalar());
  }
  if (static_cast<int>(shards.size()) != ranks) {
    node.fail(fmt::format("needs one shard for each of the {} ranks, not {}", ranks, shards.size()));
  }
  return shards;
}

MoveOptions read_options(const Node& node, const Spec& whole, const Spec& target, const Meshes& meshes) {
  MoveOptions options;
  if (const std::optional<Node> plan = node.find("plan")) {
    WrittenPlan steps;
    for (const Node& step : plan->items()) {
      const bool has_crossed = std::ranges::any_of(steps, &WrittenStep::is_exchange);
      steps.push_back(read_plan_step(step, has_crossed ? target : whole, meshes));
    }
    options.plan = std::make_shared<const WrittenPlan>(std::move(steps));
  }
  const std::optional<Node> expect = node.find("expect");
  if (!expect) return options;
  expect->allow_keys({"shards", "collectives", "max_bytes"});
  if (const auto shards = expect->find("shards"))
    options.expected_shards = read_shards(*shards, whole.mesh().world_size());
  if (const auto counts = expect->find("collectives")) options.expected_collectives = read_call_counts(*counts);
  if (const auto bytes = expect->find("max_bytes")) options.max_bytes = bytes->as_integer(0, INT64_MAX);
  return options;
}

}  // namespace

MoveEntry read_move_entry(const Node& node, const Meshes& meshes) {
  node.allow_keys({"shape", "dtype", "mesh", "to_mesh", "from", "to", "plan", "expect", "description"});
  const Mesh& mesh = meshes.chosen_by(node);
  const Dims shape = read_shape(node.at("shape"));
  const std::optional<Node> dtype = node.find("dtype");
  const Spec whole = node.blame(
      [&] { return Spec(mesh, shape, dtype ? read_dtype(*dtype) : DType::Float32, Placements(mesh.ndim())); });
  const Mesh& to_mesh = node.find("to_mesh") ? meshes.named_or_root(node.at("to_mesh")) : mesh;
  const Spec target(to_mesh, shape, whole.dtype(), Placements(to_mesh.ndim()));

  const Placements from = swept_choices(node.at("from"), shape, true);
  const Placements to = swept_choices(node.at("to"), shape, false);
  if (const double pairs = count_lists(from, mesh) * count_lists(to, to_mesh); pairs > most_swept_pairs) {
    node.fail(fmt::format(R"("*" makes {:.0f} pairs, past the limit of {}; write out "from" or "to")", pairs,
                          most_swept_pairs));
  }
  return {read_specs(node.at("from"), from, whole), read_specs(node.at("to"), to, target),
          read_options(node, whole, target, meshes), node.origin()};
}

}  // namespace shardsim::internal
