#include "sim/judges/order/posted_calls.hpp"

#include <array>
#include <memory>
#include <utility>

namespace shardsim::internal {

int PostedCode::post(int rank, const PostedCall& call, bool blocks) {
  const auto index = static_cast<int>(code_.instructions.size());
  begin_step(rank, call.label);
  if (call.kind) {
    post_collective(call, blocks);
  } else {
    post_message(rank, call, blocks);
  }
  return index;
}

void PostedCode::wait(int rank, int posted, const StepLabel& label) {
  begin_step(rank, label);
  if (const auto* post = code_.instructions[posted].as<Post>()) {
    code_.emit(Wait{post->message}, {}, {});
  } else {
    code_.emit(Await{posted}, {}, {});
  }
}

void PostedCode::begin_step(int rank, const StepLabel& label) {
  code_.ranks = world_.set_of(std::array{rank});
  code_.step = static_cast<int>(steps_.size());
  steps_.push_back(label);
}

const Groups* PostedCode::groups_of(const PostedCall& call) {
  const Groups*& groups = groups_[call.group];
  const PostedGroup& posted = posted_groups_[call.group];
  if (groups == nullptr) groups = world_.listed_group(posted.title, posted.members);
  return groups;
}

void PostedCode::post_collective(const PostedCall& call, bool blocks) {
  auto collective = std::make_shared<Collective>(Collective{.kind = *call.kind,
                                                            .groups = groups_of(call),
                                                            .reduction = Placement::partial(call.reduction),
                                                            .bytes = call.bytes,
                                                            .detail = call.detail,
                                                            .equal_shapes = !call.is_uneven,
                                                            .tag = call.tag,
                                                            .is_async = !blocks,
                                                            .amounts = call.amounts});
  for (const Dims& shape : call.shapes) collective->operands.emplace_back(call.dtype, world_.uniform(shape));
  code_.emit(std::move(collective), {}, {});
}

void PostedCode::post_message(int rank, const PostedCall& call, bool blocks) {
  const auto message = std::make_shared<Message>(Message{.is_send = call.is_send,
                                                         .peer = ByRank(rank, rank + 1, *call.peer),
                                                         .groups = groups_of(call),
                                                         .dtype = call.dtype,
                                                         .shapes = world_.uniform(call.shapes.at(0)),
                                                         .tag = call.tag,
                                                         .batch = call.batch});
  // NCCL has no tags: it pairs messages by their order alone.
  const std::string& channel = transport_ == Transport::Gloo ? call.tag : "";
  code_.post(message, {}, ByRank(rank, rank + 1, channels_.try_emplace(channel, channels_.size()).first->second));
  if (blocks) code_.emit(Wait{message}, {}, {});
}

}  // namespace shardsim::internal
