#include "sim/judges/order/rehearsal.hpp"

#include <algorithm>
#include <span>

namespace shardsim::internal {
namespace {

/// Where a rank that has finished stands.
constexpr int past_the_end = INT_MAX;

}  // namespace

Rehearsal::Rehearsal(const Calls& calls, Transport transport, Agreement* agreement, Listener listener)
    : calls_(calls),
      transport_(transport),
      agreement_(agreement),
      listener_(std::move(listener)),
      position_(calls.classes().high()),
      last_queued_(position_.size(), -1),
      is_asleep_(position_.size()),
      queues_(position_.size()) {
  for (int rank = static_cast<int>(position_.size()) - 1; rank >= 0; --rank) runnable_.push_back(rank);
  run();
}

void Rehearsal::resume(int rank) {
  wake(rank);
  run();
}

void Rehearsal::run() {
  while (!runnable_.empty()) {
    const int rank = runnable_.back();
    runnable_.pop_back();
    while (current(rank) != past_the_end && attempt(rank)) ++position_[rank];
    is_asleep_[rank] = true;
  }
}

int Rehearsal::current(int rank) const {
  const std::vector<int>& indices = calls_.of_rank(rank);
  return position_[rank] < indices.size() ? indices[position_[rank]] : past_the_end;
}

bool Rehearsal::is_queued(int index) const {
  const Message* message = message_of(calls_[index]);
  return message == nullptr || (transport_ == Transport::Nccl && !message->is_generated);
}

const Rehearsal::Queue* Rehearsal::find_queue(int rank, const Groups& groups) const {
  const auto found = queues_[rank].find(groups.identity);
  return found != queues_[rank].end() ? &found->second : nullptr;
}

bool Rehearsal::has_ended(int rank, int index) const {
  const Queue* queue = find_queue(rank, calls_.groups_of(index));
  return queue == nullptr || queue->entries.empty() || queue->entries[queue->begin].index > index;
}

Rehearsal::Queue::Entry* Rehearsal::under_way(Arrival call, Queue& queue) {
  const auto started = std::span(queue.entries).subspan(queue.begin, queue.end - queue.begin);
  const auto found = std::ranges::lower_bound(started, call.index, {}, &Queue::Entry::index);
  return found != started.end() && found->index == call.index ? &*found : nullptr;
}

int Rehearsal::first_open(const Queue& queue) {
  for (size_t i = queue.begin; i < queue.end; ++i) {
    if (!queue.entries[i].is_met) return queue.entries[i].index;
  }
  return -1;
}

bool Rehearsal::attempt(int rank) {
  const int index = current(rank);
  const Instruction& instruction = calls_[index];
  if (!is_queued(index)) {
    const Message& message = *message_of(instruction);
    if (instruction.as<Post>() != nullptr) return post_past_queues(rank, message);
    return message.partner[rank] >= 0 && has_passed(message.peer[rank], message.partner[rank]);
  }
  const int posted = calls_.posted_by(index);
  if (posted != index) return has_ended(rank, posted);
  if (std::exchange(last_queued_[rank], index) != index) enqueue(rank);
  const Collective* collective = instruction.collective();
  return collective == nullptr || collective->is_async || has_ended(rank, index);
}

bool Rehearsal::join(Arrival earlier, Arrival later) {
  if (agreement_ != nullptr && !agreement_->admits_message(earlier, later)) return false;
  if (listener_) listener_({earlier, later});
  return true;
}

bool Rehearsal::post_past_queues(int rank, const Message& message) {
  const Arrival here{rank, message.post};
  const Arrival there{message.peer[rank], message.partner[rank]};
  if (there.index < 0 && (!unpaired_ || here.index < unpaired_->index)) unpaired_ = here;
  if (there.index < 0 || !has_passed(there.rank, there.index)) return true;
  if (!join(there, here)) return false;
  wake(there.rank);
  return true;
}

void Rehearsal::enqueue(int rank) {
  const std::vector<int>& indices = calls_.of_rank(rank);
  const int first = current(rank);
  const auto batch_of = [&](int index) -> std::string_view {
    const auto* post = calls_[index].as<Post>();
    return post != nullptr && is_queued(index) ? std::string_view(post->message->batch) : "";
  };
  const std::string_view batch = batch_of(first);
  for (size_t& position = position_[rank];; ++position) {
    const int identity = calls_.groups_of(indices[position]).identity;
    std::vector<Queue::Entry>& entries = queues_[rank][identity].entries;
    entries.push_back({indices[position], !entries.empty() && entries.back().index >= first});
    stirred_.emplace_back(rank, identity);
    if (batch.empty() || position + 1 == indices.size() || batch_of(indices[position + 1]) != batch) break;
  }
  while (!stirred_.empty()) {
    const auto [owner, identity] = stirred_.back();
    stirred_.pop_back();
    advance(owner, identity);
  }
}

void Rehearsal::advance(int rank, int identity) {
  Queue& queue = queues_[rank].at(identity);
  if (queue.open > 0) return;
  if (queue.begin < queue.end) wake(rank);
  queue.begin = queue.end;
  if (queue.begin == queue.entries.size()) {
    queue.entries.clear();
    queue.begin = queue.end = 0;
    return;
  }
  do {
    ++queue.open;
    start({rank, queue.entries[queue.end++].index});
  } while (queue.end < queue.entries.size() && queue.entries[queue.end].joins_batch);
}

void Rehearsal::start(Arrival call) {
  const Groups& groups = calls_.groups_of(call.index);
  if (const Message* message = message_of(calls_[call.index])) {
    const Arrival partner{message->peer[call.rank], message->partner[call.rank]};
    if (under_way(partner, queues_[partner.rank][groups.identity]) == nullptr || !join(partner, call)) return;
    mark_met(call, groups.identity);
    return mark_met(partner, groups.identity);
  }
  std::vector<std::vector<Arrival>>& rooms = rooms_[groups.identity];
  rooms.resize(groups.partition->count());
  std::vector<Arrival>& room = rooms[groups.partition->class_of[call.rank]];
  room.push_back(call);
  if (std::ssize(room) < groups.size || (agreement_ != nullptr && !agreement_->admits_collective(room))) return;
  for (const Arrival& member : room) mark_met(member, groups.identity);
  if (listener_) listener_(room);
  room.clear();
}

void Rehearsal::mark_met(Arrival call, int identity) {
  Queue& queue = queues_[call.rank].at(identity);
  under_way(call, queue)->is_met = true;
  if (--queue.open == 0) stirred_.emplace_back(call.rank, identity);
}

void Rehearsal::wake(int rank) {
  if (is_asleep_[rank]) runnable_.push_back(rank);
  is_asleep_[rank] = false;
}

int Rehearsal::front(int rank, const Groups& groups) const {
  const Queue* queue = find_queue(rank, groups);
  return queue != nullptr ? first_open(*queue) : -1;
}

bool Rehearsal::is_seated(int rank, const Groups& groups) const {
  const int index = front(rank, groups);
  return index >= 0 && calls_[index].collective() != nullptr;
}

int Rehearsal::holdup(int rank) const {
  const int index = current(rank);
  if (index == past_the_end) return -1;
  return is_queued(index) ? front(rank, calls_.groups_of(index)) : index;
}

std::vector<int> Rehearsal::holdups() const {
  std::vector<int> found(position_.size());
  for (int rank = 0; rank < std::ssize(found); ++rank) {
    found[rank] = holdup(rank);
    if (found[rank] >= 0) continue;
    for (const auto& [identity, queue] : queues_[rank]) {
      const int open = first_open(queue);
      if (open >= 0 && (found[rank] < 0 || open < found[rank])) found[rank] = open;
    }
  }
  return found;
}

std::vector<int> Rehearsal::awaited_ranks() const {
  const std::vector<int> stuck_at = holdups();
  std::vector<int> awaited(stuck_at.size(), -1);
  // By identity and group.
  std::map<std::pair<int, int>, int> first_absent;
  for (int rank = 0; rank < std::ssize(stuck_at); ++rank) {
    const int index = stuck_at[rank];
    if (index < 0) continue;
    if (const Message* message = message_of(calls_[index])) {
      // Only a mismatch keeps a rank at a Post that goes round the queues.
      if (is_queued(index) || message->post != index) awaited[rank] = message->peer[rank];
      continue;
    }
    const Groups& groups = calls_.groups_of(index);
    const auto [absent, is_new] = first_absent.try_emplace({groups.identity, groups.partition->class_of[rank]}, -1);
    for (const int member : is_new ? groups.members(rank) : std::vector<int>{}) {
      if (!is_seated(member, groups) && (absent->second < 0 || member < absent->second)) absent->second = member;
    }
    awaited[rank] = absent->second;
  }
  return awaited;
}

}  // namespace shardsim::internal
