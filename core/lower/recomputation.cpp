#include "core/lower/recomputation.hpp"

#include <algorithm>

namespace shardsim::internal {
namespace {

/// For each instruction, how many of the block's must run for a call that it starts to end. A call takes in its wait,
/// and its peers' parts, where those are in the block.
std::vector<size_t> ends_of_calls(const Transcript& block) {
  std::vector<size_t> ends(block.size());
  const auto extend = [&](int index, size_t end) {
    const auto start = std::ranges::lower_bound(block, index, {}, &Transcript::value_type::first);
    if (start != block.end() && start->first == index) ends[start - block.begin()] = end;
  };
  for (size_t i = 0; i < block.size(); ++i) {
    const Instruction& instruction = block[i].second;
    if (const auto* wait = instruction.as<Wait>()) extend(wait->message->post, i + 1);
    if (const auto* await = instruction.as<Await>()) extend(await->collective, i + 1);
    if (const auto* post = instruction.as<Post>()) {
      for (const int rank : instruction.ranks->ranks()) extend(post->message->partner[rank], i + 1);
    }
  }
  for (size_t i = 0; i < block.size(); ++i) {
    // The rest of its group may call it in any later step.
    const Instruction& instruction = block[i].second;
    if (instruction.collective() != nullptr && instruction.ranks != block[0].second.ranks) ends[i] = block.size();
  }
  return ends;
}

}  // namespace

void Recomputation::refill(const Local& old, const Local& fresh) {
  fresh->refills = old.get();
  copies_[old.get()] = fresh;
}

Local Recomputation::latest(const Local& local) const {
  const auto copy = copies_.find(local.get());
  return copy != copies_.end() && code_.world.covers(copy->second->ranks, code_.ranks) ? copy->second : local;
}

Recomputation::Progress& Recomputation::progress_of(const Transcript& block) {
  const auto [entry, is_new] = progress_.try_emplace(&block);
  if (!is_new) return entry->second;
  const std::vector<size_t> ends = ends_of_calls(block);
  size_t needed = 0;
  size_t closed = 0;
  for (size_t i = 0; i < block.size(); ++i) {
    // It cannot stop inside a call.
    for (needed = std::max(needed, i + 1); closed < needed; ++closed) needed = std::max(needed, ends[closed]);
    for (const Local& output : block[i].second.outputs) entry->second.needed_for[output.get()] = needed;
  }
  return entry->second;
}

void Recomputation::supply(const Kernel& kernel, Locals& operands, const Transcript* block) {
  if (block != nullptr) {
    Progress& progress = progress_of(*block);
    // A rank with an empty shard might read nothing.
    const auto size_on = [&](int rank) { return product(operands[0]->shape_on(rank)); };
    const int rank =
        std::ranges::max(code_.world.overlap(operands[0]->shapes->classes, code_.ranks)->first_rank, {}, size_on);
    Tensors outlines;
    for (const Local& operand : operands) outlines.push_back(Tensor::abstract(operand->shape_on(rank), operand->dtype));
    const std::vector<bool>& reads = uses_.of(kernel, outlines, rank).reads;
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto needed = progress.needed_for.find(operands[i].get());
      if (!reads[i] || needed == progress.needed_for.end()) continue;
      for (; progress.done < needed->second; ++progress.done)
        emit_again((*block)[progress.done].first, (*block)[progress.done].second, *block);
    }
  }
  if (copies_.empty()) return;
  for (Local& operand : operands) operand = latest(operand);
}

void Recomputation::emit_again(int index, const Instruction& instruction, const Transcript& block) {
  const OnRanks takers(code_, code_.world.overlap(instruction.ranks, ranks_));
  const auto* wait = instruction.as<Wait>();
  const auto* await = instruction.as<Await>();
  const bool is_stored = instruction.load() != nullptr && instruction.load()->is_deferred;
  const bool is_gathered_again = !instruction.outputs.empty() && latest(instruction.outputs[0])->refills != nullptr;
  // What was started before the block is an input of it.
  const bool began_before = (wait != nullptr && !messages_.contains(wait->message->post)) ||
                            (await != nullptr && !collectives_.contains(await->collective));
  if (code_.ranks->empty() || is_stored || is_gathered_again || began_before) return;

  Locals inputs;
  Locals outputs;
  for (const Local& input : instruction.inputs) inputs.push_back(latest(input));
  for (const Local& output : instruction.outputs) {
    Local& copy = copies_[output.get()];
    if (!copy) {
      const OnRanks holders(code_, code_.world.overlap(output->ranks, ranks_));
      copy = code_.make(output->dtype, output->shapes, output->sharing);
    }
    outputs.push_back(copy);
  }
  if (const auto* post = instruction.as<Post>())
    return code_.post(messages_[index] = std::make_shared<Message>(*post->message), std::move(inputs));
  Instruction::Work work = instruction.work;
  if (wait != nullptr) work = Wait{messages_.at(wait->message->post)};
  if (await != nullptr) work = Await{collectives_.at(await->collective)};
  if (const Collective* collective = instruction.collective()) {
    const auto awaits_it = [&](const auto& one) {
      const auto* other = one.second.template as<Await>();
      return other != nullptr && other->collective == index;
    };
    auto again = std::make_shared<Collective>(*collective);
    again->operands.clear();
    again->is_async = again->is_async && std::ranges::any_of(block, awaits_it);
    work = std::move(again);
  }
  code_.emit(std::move(work), std::move(inputs), std::move(outputs));
  if (instruction.collective() != nullptr) collectives_[index] = static_cast<int>(code_.instructions.size()) - 1;
}

}  // namespace shardsim::internal
