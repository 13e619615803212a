// The steps of per-rank code that involve other ranks.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <sstream>

#include "core/base/text.hpp"
#include "sim/input/fields.hpp"
#include "sim/input/permutation.hpp"
#include "sim/runtime/step.hpp"

namespace shardsim::internal {
namespace {

using Kind = CollectiveKind;
using SplitSizes = std::vector<std::vector<int64_t>>;

int64_t integer_arg(const Step& step, std::string_view key, int64_t fallback) {
  return step.find_arg(key) ? step.arg(key).as_integer() : fallback;
}

RankCollective common_args(const Step& step, Kind kind) {
  RankCollective call{kind, step.groups()};
  call.tag = step.tag();
  if (const std::optional<Node> node = step.find_arg("reduce_op")) {
    const Reduction reduction = node->blame([&] { return parse_reduction(node->as_string()); });
    if (reduction == Reduction::Norm || reduction == Reduction::Masked)
      node->fail("expected sum, avg, max, min or product");
    call.reduction = Placement::partial(reduction);
  }
  call.split_dim = integer_arg(step, "split_dim", integer_arg(step, "dim", 0));
  call.concat_dim = integer_arg(step, "concat_dim", integer_arg(step, "dim", 0));
  return call;
}

BackwardAs backward_arg(const Step& step) {
  const std::optional<Node> node = step.find_arg("backward");
  const std::string word = node ? folded(node->as_string()) : step.op;
  if (word == "identity") return BackwardAs::Identity;
  if (word == "all_reduce") return step.op == "identity" ? BackwardAs::AllReduce : BackwardAs::Adjoint;
  step.arg("backward").fail(unknown_name("backward", word, {"identity", "all_reduce"}));
}

Values all_reduce(const Step& step) {
  return {step.lowering().collective(common_args(step, Kind::AllReduce), step.input(), backward_arg(step))};
}

Values all_gather(const Step& step) {
  return {step.lowering().collective(common_args(step, Kind::AllGather), step.input(), BackwardAs::Adjoint)};
}

Values reduce_scatter(const Step& step) {
  return {step.lowering().collective(common_args(step, Kind::ReduceScatter), step.input(), BackwardAs::Adjoint)};
}

/// Runs the program this far, since the shapes that follow depend on these values, and tells every process.
SplitSizes computed_split_sizes(Engine& engine, const Value& sizes, int count) {
  const std::vector<int> ranks = engine.lowering.code.ranks->ranks();
  engine.run(false);
  std::vector<int64_t> flat;
  const bool is_ready = std::ranges::all_of(ranks, [&](int rank) { return sizes->local->data.has(rank); });
  const Shards shards = is_ready ? engine.shards_of(sizes) : Shards{};
  const bool has_failed = engine.log.has_fatal_failure();
  for (const int rank : shards.map != nullptr ? ranks : std::vector<int>{}) {
    for (int i = 0; i < count; ++i) flat.push_back(shards.on(rank).at(i).integer());
  }
  const std::string text = engine.machine.backend.share(has_failed ? "failed" : fmt::format("{}", fmt::join(flat, " ")),
                                                        "the split sizes of an all_to_all")[0];
  if (text == "failed") throw Fault("value_mismatch", "the program has already failed");
  if (!is_ready)
    refuse("the split sizes {} wait for a later step of another rank; move that step before this one", sizes->name);
  std::istringstream stream(text);
  SplitSizes result(engine.world.size());
  for (const int rank : ranks) {
    result[rank].resize(count);
    for (int64_t& size : result[rank]) stream >> size;
  }
  return result;
}

SplitSizes split_sizes(const Step& step, const RankCollective& call, const Value& data, const Value& sizes) {
  Engine& engine = step.engine;
  const Ranks ranks = engine.lowering.code.ranks;
  const int count = call.groups->size;
  const auto length_on = [&](int rank) {
    const Dims& shape = data->local->shape_on(rank);
    return shape[wrap_dim(call.split_dim, shape.size())];
  };
  const auto has_wrong_shape = [&](int rank) { return !(sizes->local->shape_on(rank) == Dims{count}); };
  if (sizes->is_placed() || is_floating(sizes->dtype()) || std::ranges::any_of(ranks->ranks(), has_wrong_shape)) {
    refuse("the split sizes {} must be a per-rank tensor of {} integers", sizes->name, count);
  }
  if (const Ranks absent = engine.world.minus(engine.world.touched_groups(ranks, *call.groups), ranks);
      !absent->empty()) {
    const std::vector<int> members = call.groups->members(absent->first_rank[0]);
    throw IncompleteGroup(
        fmt::format("an all_to_all with split sizes on {} waits for {}, for which there is no such step",
                    describe_ranks(ranks->ranks()), describe_ranks(absent->ranks())),
        *std::ranges::find_if(members, [&](int rank) { return ranks->has(rank); }), absent->first_rank[0]);
  }
  if (engine.settings.shapes_only) {
    engine.log.warn({"assumed_even_split", fmt::format("with no data, {} is taken to split evenly", sizes->name)});
    SplitSizes even(engine.world.size());
    for (const int rank : ranks->ranks()) {
      for (int i = 0; i < count; ++i) even[rank].push_back(chunk(length_on(rank), count, i).size());
    }
    return even;
  }
  SplitSizes result = computed_split_sizes(engine, sizes, count);
  for (const int rank : ranks->ranks()) {
    const std::vector<int64_t>& own = result[rank];
    const bool are_in_range =
        std::ranges::all_of(own, [&](int64_t size) { return size >= 0 && size <= length_on(rank); });
    if (are_in_range && std::accumulate(own.begin(), own.end(), int64_t{0}) == length_on(rank)) continue;
    throw Fault("shape_mismatch",
                fmt::format("rank {} splits a length of {} into [{}]", rank, length_on(rank), fmt::join(own, ", ")));
  }
  return result;
}

Values all_to_all(const Step& step) {
  const Values inputs = step.inputs(1, 2);
  RankCollective call = common_args(step, Kind::AllToAll);
  if (inputs.size() == 2) {
    if (call.split_dim != call.concat_dim) refuse("with split sizes, split_dim and concat_dim must be the same");
    call.split_sizes = std::make_shared<const SplitSizes>(split_sizes(step, call, inputs[0], inputs[1]));
  }
  return {step.lowering().collective(call, inputs[0], BackwardAs::Adjoint)};
}

Values broadcast(const Step& step) {
  RankCollective call = common_args(step, Kind::Broadcast);
  if (step.find_arg("src")) call.source = static_cast<int>(step.arg("src").as_integer(0, call.groups->size - 1));
  return {step.lowering().collective(call, step.input(), BackwardAs::Adjoint)};
}

Values barrier(const Step& step) {
  step.inputs(0, 0);
  step.lowering().collective(common_args(step, Kind::Barrier), nullptr, BackwardAs::Adjoint);
  return {};
}

Values permute_ranks(const Step& step) {
  RankCollective call = common_args(step, Kind::PermuteRanks);
  call.sources = read_permutation(step.node.at("args"), call.groups->size);
  return {step.lowering().collective(call, step.input(), BackwardAs::Adjoint)};
}

Values identity(const Step& step) {
  const BackwardAs backward = backward_arg(step);
  const bool needs_groups = backward == BackwardAs::AllReduce || step.find_arg("mesh_dim");
  return {step.lowering().identity(step.input(), needs_groups ? step.groups() : nullptr, backward)};
}

Values coordinate(const Step& step) {
  step.inputs(0, 0);
  return {step.lowering().coordinate(step.groups())};
}

/// A `shift` says which way the data goes, at both ends: a send with 1 meets a receive with 1.
Message addressed(const Step& step, bool is_send) {
  const char* peer_key = is_send ? "dst" : "src";
  Message message{.is_send = is_send, .groups = step.groups(), .tag = step.tag()};
  const int size = message.groups->size;
  if (step.find_arg(peer_key).has_value() == step.find_arg("shift").has_value()) {
    refuse(R"({} needs either "{}" or "shift")", step.op, peer_key);
  }
  const int64_t shift = integer_arg(step, "shift", 0) % size;
  const std::vector<int> places = step.find_arg(peer_key)
                                      ? std::vector(size, static_cast<int>(step.arg(peer_key).as_integer(0, size - 1)))
                                      : ring_sources(size, is_send ? -shift : shift);
  for (int rank = 0; rank < step.engine.world.size(); ++rank) {
    message.peer.push_back(message.groups->member(rank, places[message.groups->index_of(rank)]));
  }
  return message;
}

Pending post_send(const Step& step) {
  const Value sent = step.input();
  const Register& local = *sent->local;
  const auto has_other_shape = [&](int rank) { return !(local.shape_on(rank) == read_shape(step.arg("shape"))); };
  if ((step.find_arg("dtype") && read_dtype(step.arg("dtype")) != local.dtype) ||
      (step.find_arg("shape") && std::ranges::any_of(step.lowering().code.ranks->ranks(), has_other_shape))) {
    throw Fault("shape_mismatch", fmt::format("{} does not have the shape and dtype that its send states", sent->name));
  }
  return step.lowering().post(addressed(step, true), sent);
}

Pending post_receive(const Step& step) {
  step.inputs(0, 0);
  Message message = addressed(step, false);
  message.dtype = step.find_arg("dtype") ? read_dtype(step.arg("dtype")) : DType::Float32;
  message.shapes = step.engine.world.uniform(read_shape(step.arg("shape")));
  const std::vector<std::string> names = read_names(step.node.at("out"));
  if (names.size() != 1) step.node.at("out").fail("expected one name");
  message.name = step.names.resolved(names[0]);
  return step.lowering().post(std::move(message), nullptr);
}

Values send(const Step& step) {
  step.lowering().wait(post_send(step));
  return {};
}

Values recv(const Step& step) { return {step.lowering().wait(post_receive(step))}; }

Values isend(const Step& step) {
  const Pending pending = post_send(step);
  const std::vector<std::string> handles = read_names(step.node.find("out").value_or(step.node.at("in")));
  if (handles.size() != 1) step.node.at("out").fail("expected one name");
  step.names.hold(handles[0], pending);
  return {};
}

Values irecv(const Step& step) {
  const Pending pending = post_receive(step);
  step.names.hold(pending.message->name, pending);
  return {};
}

Values wait(const Step& step) {
  const std::vector<Node> handles = step.node.find("in") ? step.node.at("in").items() : std::vector<Node>{};
  if (handles.empty()) step.names.wait_for_all();
  Values values;
  for (const Node& handle : handles) {
    if (!step.names.wait(handle.as_string())) {
      handle.fail(fmt::format("no isend or irecv of {} is pending on these ranks", in_quotes(handle.as_string())));
    }
    if (step.node.find("out"))
      values.push_back(step.lowering().identity(step.names.read(handle), nullptr, BackwardAs::Identity));
  }
  return values;
}

}  // namespace

StepKinds communication_steps() {
  const std::vector<std::string_view> send_args{"mesh_dim", "dst", "shift", "tag", "shape", "dtype"};
  const std::vector<std::string_view> receive_args{"mesh_dim", "src", "shift", "tag", "shape", "dtype"};
  return {{"all_reduce", {all_reduce, "self", {"mesh_dim", "reduce_op", "tag", "backward"}}},
          {"all_gather", {all_gather, "self", {"mesh_dim", "dim", "tag"}}},
          {"reduce_scatter", {reduce_scatter, "self", {"mesh_dim", "dim", "reduce_op", "tag"}}},
          {"all_to_all", {all_to_all, "self, [split_sizes]", {"mesh_dim", "dim", "split_dim", "concat_dim", "tag"}}},
          {"broadcast", {broadcast, "self", {"mesh_dim", "src", "tag"}}},
          {"barrier", {barrier, "", {"mesh_dim", "tag"}}},
          {"permute_ranks", {permute_ranks, "self", {"mesh_dim", "shift", "pairs", "tag"}}},
          {"identity", {identity, "self", {"mesh_dim", "backward"}}},
          {"coordinate", {coordinate, "", {"mesh_dim"}}},
          {"send", {send, "self", send_args}},
          {"recv", {recv, "", receive_args}},
          {"isend", {isend, "self", send_args}},
          {"irecv", {irecv, "", receive_args}},
          {"wait", {wait, "[names...]", {}}}};
}

}  // namespace shardsim::internal
