// The steps of per-rank code that involve other ranks.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <sstream>

#include "core/base/text.hpp"
#include "core/lower/local_ops.hpp"
#include "sim/runtime/step_lowering.hpp"

namespace shardsim::internal {

Values StepLowering::apply(const operation::Collective& collective, const Values& operands) {
  RankCollective call = collective.call;
  call.groups = engine_.groups_of(collective.group);
  if (collective.outline) {
    emit_outline(call, *collective.outline);
    return {};
  }
  if (operands.size() == 2) {
    call.split_sizes = std::make_shared<const SplitSizes>(split_sizes(call, operands[0], operands[1]));
  }
  const Value result = lowering_.collective(call, operands.empty() ? nullptr : operands[0], collective.backward);
  return result ? Values{result} : Values{};
}

void StepLowering::emit_outline(const RankCollective& call, const operation::Collective::Outline& outline) {
  Locals operands;
  for (const Dims& shape : outline.shapes) operands.push_back(code_.make(outline.dtype, code_.world.uniform(shape)));
  auto collective = std::make_shared<Collective>(Collective{.kind = call.kind,
                                                            .groups = call.groups,
                                                            .reduction = call.reduction,
                                                            .detail = outline.detail,
                                                            .equal_shapes = !outline.is_uneven,
                                                            .tag = call.tag,
                                                            .names = std::vector(operands.size(), call.name),
                                                            .is_async = call.is_async,
                                                            .amounts = outline.amounts});
  code_.emit(std::move(collective), std::move(operands), {});
}

/// Runs the program this far, since the shapes that follow depend on these values, and tells every process.
StepLowering::SplitSizes StepLowering::computed_split_sizes(const Value& sizes, int count) {
  const std::vector<int> ranks = code_.ranks->ranks();
  code_.load_if_deferred(sizes->local);
  const bool is_sound = supervisor_.catch_up();
  const bool is_ready = std::ranges::all_of(ranks, [&](int rank) { return sizes->local->data.has(rank); });
  const Shards shards = is_ready ? engine_.shards_of(sizes->local) : Shards{};
  std::vector<int64_t> flat;
  for (const int rank : shards.map != nullptr ? ranks : std::vector<int>{}) {
    for (int i = 0; i < count; ++i) flat.push_back(shards.on(rank).at(i).integer());
  }
  const std::string text = engine_.from_first_process(is_sound ? fmt::to_string(fmt::join(flat, " ")) : "failed",
                                                      "the split sizes of an all_to_all");
  if (text == "failed") throw Fault(FailureKind::ValueMismatch, "the program has already failed");
  if (!is_ready) {
    refuse("the split sizes {} wait for a later step of another rank; move that step before this one", sizes->name);
  }
  std::istringstream stream(text);
  SplitSizes result(code_.world.size());
  for (const int rank : ranks) {
    result[rank].resize(count);
    for (int64_t& size : result[rank]) stream >> size;
  }
  return result;
}

StepLowering::SplitSizes StepLowering::split_sizes(const RankCollective& call, const Value& data, const Value& sizes) {
  World& world = code_.world;
  const Ranks ranks = code_.ranks;
  const int count = call.groups->size;
  const auto length_on = [&](int rank) {
    const Dims& shape = data->local->shape_on(rank);
    return shape[wrap_dim(call.split_dim, shape.size())];
  };
  const auto has_wrong_shape = [&](int rank) { return !(sizes->local->shape_on(rank) == Dims{count}); };
  if (sizes->is_placed() || is_floating(sizes->dtype()) || std::ranges::any_of(ranks->ranks(), has_wrong_shape)) {
    refuse("the split sizes {} must be a per-rank tensor of {} integers", sizes->name, count);
  }
  if (const Ranks absent = world.minus(world.touched_groups(ranks, *call.groups), ranks); !absent->empty()) {
    const std::vector<int> members = call.groups->members(absent->low());
    throw IncompleteGroup(
        fmt::format("an all_to_all with split sizes on {} waits for {}, for which there is no such step",
                    describe_ranks(ranks->ranks()), describe_ranks(absent->ranks())),
        *std::ranges::find_if(members, [&](int rank) { return ranks->has(rank); }), absent->low());
  }
  if (!has_data_) {
    supervisor_.warn(
        {WarningKind::AssumedEvenSplit, fmt::format("with no data, {} is taken to split evenly", sizes->name)});
    SplitSizes even(world.size());
    for (const int rank : ranks->ranks()) {
      for (int i = 0; i < count; ++i) even[rank].push_back(chunk(length_on(rank), count, i).size());
    }
    return even;
  }
  SplitSizes result = computed_split_sizes(sizes, count);
  for (const int rank : ranks->ranks()) {
    const std::vector<int64_t>& own = result[rank];
    const bool are_in_range =
        std::ranges::all_of(own, [&](int64_t size) { return size >= 0 && size <= length_on(rank); });
    if (are_in_range && std::accumulate(own.begin(), own.end(), int64_t{0}) == length_on(rank)) continue;
    throw ShapeMismatch(
        fmt::format("rank {} splits a length of {} into [{}]", rank, length_on(rank), fmt::join(own, ", ")));
  }
  return result;
}

Values StepLowering::apply(const operation::Identity& identity, const Values& operands) {
  return {lowering_.identity(operands[0], identity.group ? engine_.groups_of(*identity.group) : nullptr,
                             identity.backward)};
}

Values StepLowering::apply(const operation::Coordinate& coordinate, const Values& /*operands*/) {
  return {lowering_.coordinate(engine_.groups_of(coordinate.group))};
}

Values StepLowering::apply(const operation::GroupSize& size, const Values& /*operands*/) {
  const int64_t members = engine_.groups_of(size.group)->size;
  return {std::make_shared<ValueData>(
      ValueData{emit_full(code_, DType::Int64, code_.world.uniform({}), members), std::nullopt, code_.ranks})};
}

Pending StepLowering::post(const operation::MessageEnd& end, const Values& operands, const std::string& name) {
  const std::vector<int> ranks = code_.ranks->ranks();
  const Groups& groups = *engine_.groups_of(end.group);
  Message message{.is_send = end.is_send,
                  .peer = ByRank(code_.ranks->low(), code_.ranks->high()),
                  .groups = &groups,
                  .tag = end.tag,
                  .batch = end.batch};
  const int64_t ahead = end.shift % groups.size * (end.is_send ? 1 : -1) + groups.size;
  for (const int rank : ranks) {
    const int place = end.peer ? *end.peer : static_cast<int>((groups.index_of(rank) + ahead) % groups.size);
    message.peer.set(rank, groups.member(rank, place));
  }
  if (operands.empty()) {
    message.dtype = *end.dtype;
    message.shapes = code_.world.uniform(*end.shape);
    message.name = end.label.empty() ? name : end.label;
    return lowering_.post(std::move(message), nullptr);
  }
  const Value& sent = operands[0];
  const auto has_other_shape = [&](int rank) { return !(sent->local->shape_on(rank) == *end.shape); };
  if ((end.dtype && *end.dtype != sent->dtype()) || (end.shape && std::ranges::any_of(ranks, has_other_shape))) {
    throw ShapeMismatch(fmt::format("{} does not have the shape and dtype that its send states", sent->name));
  }
  return lowering_.post(std::move(message), sent);
}

}  // namespace shardsim::internal
