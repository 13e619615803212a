#include "core/exec/code.hpp"

#include <array>

namespace shardsim::internal {

std::string_view name_of(CollectiveKind kind) {
  constexpr std::array<std::string_view, 9> names{"chunk",          "all_gather",    "all_reduce",
                                                  "reduce_scatter", "all_to_all",    "broadcast",
                                                  "barrier",        "permute_ranks", "exchange"};
  return names[static_cast<size_t>(kind)];
}

// Inlined, GCC 12 takes the variant's other members for uninitialised.
[[gnu::noinline]] void Code::emit(Instruction::Work&& work, Locals inputs, Locals outputs) {
  if (const auto* collective = std::get_if<std::shared_ptr<Collective>>(&work)) {
    for (const Local& input : inputs) (*collective)->operands.emplace_back(input->dtype, input->shapes);
  }
  if (!ranks->empty()) instructions.push_back({std::move(work), std::move(inputs), std::move(outputs), ranks, step});
}

void Code::post(const std::shared_ptr<Message>& message, Locals inputs, const std::vector<int>& channels) {
  message->post = static_cast<int>(instructions.size());
  message->partner.assign(world.size(), -1);
  for (const int rank : ranks->ranks()) {
    const int peer = message->peer[rank];
    const int channel = channels.empty() ? 0 : channels[rank];
    const auto key = message->is_send ? std::tuple(rank, peer, channel) : std::tuple(peer, rank, channel);
    std::vector<std::shared_ptr<Message>>& queue = unpaired_[key];
    if (queue.empty() || queue.front()->is_send == message->is_send) {
      queue.push_back(message);
      continue;
    }
    message->partner[rank] = queue.front()->post;
    queue.front()->partner[peer] = message->post;
    queue.erase(queue.begin());
    if (queue.empty()) unpaired_.erase(key);
  }
  emit(Post{message}, std::move(inputs), {});
}

}  // namespace shardsim::internal
