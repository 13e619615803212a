#include "core/exec/code.hpp"

#include <array>

namespace shardsim::internal {

namespace {

constexpr auto collective_names =
    std::to_array<std::string_view>({"chunk", "all_gather", "all_reduce", "reduce_scatter", "all_to_all", "broadcast",
                                     "barrier", "permute_ranks", "exchange"});

}  // namespace

std::string_view name_of(CollectiveKind kind) { return collective_names[static_cast<size_t>(kind)]; }

std::optional<CollectiveKind> collective_named(std::string_view name) {
  const auto* found = std::ranges::find(collective_names, name);
  if (found == collective_names.end()) return std::nullopt;
  return static_cast<CollectiveKind>(found - collective_names.begin());
}

// Inlined, GCC 12 takes the variant's other members for uninitialised.
[[gnu::noinline]] void Code::emit(Instruction::Work&& work, Locals inputs, Locals outputs) {
  for (const Local& input : inputs) load_if_deferred(input);
  if (const auto* collective = std::get_if<std::shared_ptr<Collective>>(&work)) {
    for (const Local& input : inputs) (*collective)->operands.emplace_back(input->dtype, input->shapes);
  }
  if (ranks->empty()) return;
  instructions.push_back({std::move(work), std::move(inputs), std::move(outputs), ranks, step});
  if (transcript && instructions.back().as<Observe>() == nullptr)
    transcript->emplace_back(static_cast<int>(instructions.size()) - 1, instructions.back());
}

void Code::load_if_deferred(const Local& local) {
  if (!local->deferred_load) return;
  const OnRanks holders(*this, local->ranks);
  emit(Compute{std::exchange(local->deferred_load, nullptr)}, {}, {local});
}

void Code::post(const std::shared_ptr<Message>& message, Locals inputs, const ByRank& channels) {
  for (const Local& input : inputs) load_if_deferred(input);
  message->post = static_cast<int>(instructions.size());
  message->partner = ByRank(ranks->low(), ranks->high());
  const int group = message->groups->identity;
  for (const int rank : ranks->ranks()) {
    const int peer = message->peer[rank];
    const int channel = channels[rank];
    const auto key = message->is_send ? std::tuple(group, rank, peer, channel) : std::tuple(group, peer, rank, channel);
    std::list<std::shared_ptr<Message>>& queue = unpaired_[key];
    if (queue.empty() || queue.front()->is_send == message->is_send) {
      queue.push_back(message);
      continue;
    }
    message->partner.set(rank, queue.front()->post);
    queue.front()->partner.set(peer, message->post);
    queue.pop_front();
    if (queue.empty()) unpaired_.erase(key);
  }
  emit(Post{message}, std::move(inputs), {});
}

}  // namespace shardsim::internal
