// Lowering's explicit collectives and messages.
#include "core/lower/local_ops.hpp"
#include "core/lower/lowering.hpp"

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
void return_along(SweepType& sweep, const History& history, const Pending& forward, const Value& received) {
  Code& code = sweep.code;
  const Message& message = *forward.message;
  // The end that the sweep comes to first decides. A sender cannot know yet, so it is then owed at least zeros. A
  // receive that the sweep has passed over had nothing to return.
  const auto is_returned = [&](int rank) {
    const auto decided = sweep.returns.find({message.partner[rank], message.peer[rank]});
    if (decided != sweep.returns.end()) return decided->second;
    return message.is_send ? !history.is_swept_before(message.partner[rank], message.peer[rank], message.post)
                           : sweep.has(received);
  };
  const Ranks takers = code.ranks;
  const OnRanks paired(code, code.world.where(takers, [&](int rank) {
    return history.has_message_end(message.partner[rank]) && sweep.ranks->has(message.peer[rank]) && is_returned(rank);
  }));
  for (const int rank : takers->ranks()) sweep.returns[{message.post, rank}] = code.ranks->has(rank);
  if (code.ranks->empty()) return;
  for (const int rank : code.ranks->ranks()) sweep.newly_owed.push_back(message.partner[rank]);
  const ByRank channels = message.is_send ? ByRank(takers->low(), takers->high(), message.post) : message.partner;

  auto back = std::make_shared<Message>(message);
  back->is_send = !message.is_send;
  back->name += ".grad";
  back->is_generated = true;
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
    emit_collective(code_, call, nullptr);
    return nullptr;
  }
  check_per_rank(value, name_of(call.kind));
  call.name = value->name;
  Value result = make(emit_collective(code_, call, value->local), {}, value->requires_grad);
  const auto adjoint = [=](auto& sweep) { sweep.add(value, emit_adjoint(sweep.code, call, sweep.total(result))); };
  if (backward == BackwardAs::Identity) {
    record({value}, {result}, [=](ShardedSweep& sweep) { sweep.pass(result, value); }, adjoint);
  } else {
    record({value}, {result}, adjoint, adjoint);
  }
  return result;
}

Value Lowering::identity(const Value& value, const Groups* groups, BackwardAs backward) {
  check_per_rank(value, "identity");
  Value result = make(value->local, {}, value->requires_grad);
  record(
      {value}, {result},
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
  Local local = code_.make(DType::Int64, code_.world.uniform({}));
  code_.emit(Compute{std::make_shared<const Kernel>(Kernel{Kernel::Coordinate{groups}, groups->places})}, {}, {local});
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
  code_.post(pending.message, sent ? Locals{sent->local} : Locals{});
  if (sent && records() && sent->requires_grad) {
    const auto receive_gradient = [this, pending](auto& sweep) { return_along(sweep, history_, pending, nullptr); };
    for (const int rank : observer_ != nullptr && !unreturned_.empty() ? code_.ranks->ranks() : std::vector<int>{}) {
      const int peer = pending.message->peer[rank];
      if (unreturned_.contains({pending.message->partner[rank], peer}))
        observer_->dropped_gradient(sent->name, peer, rank);
    }
    const auto is_received_already = [&](int rank) { return history_.has_message_end(pending.message->partner[rank]); };
    history_.add({.inputs = {sent},
                  .sharded = receive_gradient,
                  .truth = receive_gradient,
                  .ranks = code_.ranks,
                  .message = pending.message,
                  .follows_receive = std::ranges::any_of(code_.ranks->ranks(), is_received_already)});
  }
  return pending;
}

Value Lowering::wait(const Pending& pending) {
  const Message& message = *pending.message;
  if (message.is_send) {
    code_.emit(Wait{pending.message}, {}, {});
    return pending.sent ? identity(pending.sent, message.groups, BackwardAs::Identity) : nullptr;
  }
  Value received =
      make(code_.make(message.dtype, message.shapes), {}, recording_ == Recording::OpsAndReceives, message.name);
  code_.emit(Wait{pending.message}, {}, {received->local});
  if (received->requires_grad) {
    const auto sharded = [this, pending, received](ShardedSweep& sweep) {
      if (sweep.has(received)) note_dropped_gradients(sweep, *pending.message);
      return_along(sweep, history_, pending, received);
    };
    const auto truth = [this, pending, received](TrueSweep& sweep) {
      const auto is_unsent = [&](int rank) { return pending.message->partner[rank] < 0; };
      if (sweep.passes_leaves() && std::ranges::any_of(sweep.code.ranks->ranks(), is_unsent))
        refuse("the gradient passes the receive of {}, whose send must be written before this step", received->name);
      return_along(sweep, history_, pending, received);
    };
    history_.add(
        {.outputs = {received}, .sharded = sharded, .truth = truth, .ranks = code_.ranks, .message = pending.message});
  }
  return received;
}

void Lowering::note_dropped_gradients(const ShardedSweep& sweep, const Message& receive) {
  for (const int rank : observer_ != nullptr ? code_.ranks->ranks() : std::vector<int>{}) {
    if (receive.partner[rank] < 0) {
      unreturned_.emplace(receive.post, rank);
    } else if (history_.has_message_end(receive.partner[rank]) && !sweep.ranks->has(receive.peer[rank])) {
      return observer_->dropped_gradient(receive.name, rank, receive.peer[rank]);
    }
  }
}

}  // namespace shardsim::internal
