// Lowering's explicit collectives and messages.
#include "core/lower/local_ops.hpp"
#include "core/lower/lowering.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"

namespace shardsim::internal {
namespace {

void check_per_rank(const Value& value, std::string_view step) {
  if (value->is_placed()) {
    refuse("{} needs a per-rank tensor, and {} is placed; use to_local, or redistribute", step, value->name);
  }
}

/// Sends a gradient back along a message, or with none, receives one. That happens between the ranks that are both
/// in this backward, and on a channel of the forward send's own, so that it meets its mate in any order.
template <class SweepType>
void return_along(SweepType& sweep, const std::set<int>& taped_posts, const Pending& forward, const Value& received) {
  Code& code = sweep.code;
  const Message& message = *forward.message;
  // The end that the sweep comes to first decides. A sender cannot know yet, so it is then owed at least zeros.
  const auto is_returned = [&](int rank) {
    const auto decided = sweep.returns.find({message.partner[rank], message.peer[rank]});
    return decided != sweep.returns.end() ? decided->second : message.is_send || sweep.has(received);
  };
  const Ranks takers = code.ranks;
  const OnRanks paired(code, code.world.where([&](int rank) {
    return takers->has(rank) && taped_posts.contains(message.partner[rank]) && sweep.ranks->has(message.peer[rank]) &&
           is_returned(rank);
  }));
  for (const int rank : takers->ranks()) sweep.returns[{message.post, rank}] = code.ranks->has(rank);
  if (code.ranks->empty()) return;
  std::vector<int> channels = message.is_send ? std::vector(code.world.size(), message.post) : message.partner;
  for (int& channel : channels) ++channel;

  auto back = std::make_shared<Message>(message);
  back->is_send = !message.is_send;
  back->name += ".grad";
  if (back->is_send) {
    const Local gradient = sweep.total(received);
    code.post(back, {gradient ? gradient : emit_full(code, message.dtype, message.shapes, 0)}, channels);
    return;
  }
  code.post(back, {}, channels);
  const Local gradient = code.make(message.dtype, message.shapes);
  code.emit(Wait{back}, {}, {gradient});
  sweep.add(forward.sent, gradient);
}

}  // namespace

Value Lowering::collective(RankCollective call, const Value& value, BackwardAs backward) {
  if (!value) {
    emit_collective(code, call, nullptr);
    return nullptr;
  }
  check_per_rank(value, name_of(call.kind));
  call.name = value->name;
  Value result = make(emit_collective(code, call, value->local), {}, value->requires_grad);
  const auto adjoint = [=](auto& sweep) { sweep.add(value, emit_adjoint(sweep.code, call, sweep.total(result))); };
  if (backward == BackwardAs::Identity) {
    record({result}, [=](ShardedSweep& sweep) { sweep.pass(result, value); }, adjoint);
  } else {
    record({result}, adjoint, adjoint);
  }
  return result;
}

Value Lowering::identity(const Value& value, const Groups* groups, BackwardAs backward) {
  check_per_rank(value, "identity");
  Value result = make(value->local, {}, value->requires_grad);
  record(
      {result},
      [=, name = value->name](ShardedSweep& sweep) {
        Local gradient = sweep.total(result);
        if (backward == BackwardAs::AllReduce) {
          gradient =
              emit_adjoint(sweep.code, {.kind = CollectiveKind::AllReduce, .groups = groups, .name = name}, gradient);
        }
        sweep.add(value, gradient);
      },
      [=](TrueSweep& sweep) { sweep.add(value, sweep.total(result)); });
  return result;
}

Value Lowering::coordinate(const Groups* groups) {
  const auto places = [groups](Operands, std::span<const int> ranks, Device* device) {
    const Tensor block = Tensor::empty({}, DType::Int64, serial_host(), static_cast<int64_t>(ranks.size()));
    std::ranges::transform(ranks, block.data<int64_t>(), [&](int rank) { return groups->index_of(rank); });
    return Tensors{to_device(block, device)};
  };
  Local local = code.make(DType::Int64, code.world.uniform({}));
  code.emit(Compute{std::make_shared<const Kernel>(Kernel{places, groups->places})}, {}, {local});
  return make(std::move(local), {}, false);
}

Pending Lowering::post(Message message, const Value& sent) {
  if (sent) {
    check_per_rank(sent, "send");
    message.dtype = sent->dtype();
    message.shapes = sent->local->shapes;
    message.name = sent->name;
  }
  Pending pending{std::make_shared<Message>(std::move(message)), sent};
  code.post(pending.message, sent ? Locals{sent->local} : Locals{});
  if (sent && records && sent->requires_grad) {
    taped_posts_.insert(pending.message->post);
    const auto receive_gradient = [this, pending](auto& sweep) { return_along(sweep, taped_posts_, pending, nullptr); };
    record({}, receive_gradient, receive_gradient);
  }
  return pending;
}

Value Lowering::wait(const Pending& pending) {
  const Message& message = *pending.message;
  if (message.is_send) {
    code.emit(Wait{pending.message}, {}, {});
    return identity(pending.sent, message.groups, BackwardAs::Identity);
  }
  Value received = make(code.make(message.dtype, message.shapes), {}, messages_carry_gradients, message.name);
  code.emit(Wait{pending.message}, {}, {received->local});
  if (received->requires_grad) {
    taped_posts_.insert(message.post);
    const auto send_gradient = [this, pending, received](auto& sweep) {
      return_along(sweep, taped_posts_, pending, received);
    };
    record({}, send_gradient, send_gradient);
  }
  return received;
}

}  // namespace shardsim::internal
