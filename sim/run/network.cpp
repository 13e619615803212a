#include "sim/run/network.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/errors.hpp"
#include "core/base/text.hpp"
#include "core/tensor/host_device.hpp"
#include "sim/judges/order/timeline.hpp"
#include "sim/judges/usage.hpp"

namespace shardsim::internal {
namespace {

/// The more of what a member sends and receives. As for scenarios, a reduction is costed as a ring.
double bytes_moved(const PostedCall& call, int members, int place) {
  int64_t elements = 0;
  for (const Dims& shape : call.shapes) elements += product(shape);
  auto moved = static_cast<double>(members > 1 ? elements : 0);
  if (call.kind == CollectiveKind::AllReduce) moved *= 2.0 * (members - 1) / members;
  if (call.amounts) {
    int64_t sent = 0;
    int64_t received = 0;
    for (int other = 0; other < members; ++other) {
      if (other == place) continue;
      sent += call.amounts->sent_to(other);
      received += call.amounts->received_from(other);
    }
    moved = static_cast<double>(std::max(sent, received));
  }
  return moved * size_of(call.dtype);
}

}  // namespace

Network::Network(int ranks, Transport transport)
    : ranks_(ranks),
      transport_(transport),
      live_(ranks, transport, groups_),
      calls_(live_.code(), live_.steps()),
      agreement_(calls_, ShapeRule::SameMemory),
      rehearsal_(calls_, transport, &agreement_, [this](const std::vector<Arrival>& sides) { meet(sides); }),
      maps_(live_.world()),
      backend_(serial_host()),
      machine_(live_.world(), maps_, backend_),
      histories_(ranks) {}

int Network::group(const std::string& name, const std::vector<int>& members, const std::string& title) {
  const auto [entry, is_new] = group_indices_.try_emplace({name, members}, groups_.size());
  if (is_new) {
    const std::string plain = describe_ranks(members) + (name.empty() ? "" : fmt::format(" (group {})", name));
    groups_.push_back({members, title.empty() ? plain : title});
  }
  return entry->second;
}

std::vector<Network::CallId> Network::post(int rank, std::vector<Posting> postings) {
  for (Posting& posting : postings) {
    PostedCall& call = posting.call;
    const std::vector<int>& members = groups_[call.group].members;
    const auto size = static_cast<int>(members.size());
    for (const Parcel& parcel : posting.parcels) check_parcel(parcel, size);
    call.bytes = bytes_moved(call, size, static_cast<int>(std::ranges::find(members, rank) - members.begin()));
    if (call.kind || call.peer) {
      enter(rank, std::move(posting));
    } else {
      const CallId id{rank, posting.number};
      without_source_.emplace(id, std::move(posting));
    }
  }
  return resume(rank);
}

std::optional<std::vector<Network::CallId>> Network::match_any_source() {
  for (auto& [id, receive] : without_source_) {
    const int rank = id.first;
    for (const auto& [index, entry] : open_) {
      const int sender = entry.id.first;
      const PostedCall& send = posted_.at(entry.id);
      if (!send.is_send || send.peer != rank || send.group != receive.call.group || send.tag != receive.call.tag)
        continue;
      if (message_of(calls_[index])->partner[sender] >= 0) continue;
      receive.call.peer = std::min(sender, receive.call.peer.value_or(sender));
    }
    if (!receive.call.peer) continue;
    enter(rank, std::move(without_source_.extract(id).mapped()));
    return resume(rank);
  }
  return std::nullopt;
}

void Network::enter(int rank, Posting posting) {
  const CallId id{rank, posting.number};
  const int index = live_.post(rank, posting.call, false);
  calls_.append(index);
  open_.emplace(index, Entry{id, std::move(posting.parcels)});
  posted_.emplace(id, std::move(posting.call));
  histories_[rank].push_back({posting.number});
}

std::vector<Network::CallId> Network::resume(int rank) {
  rehearsal_.resume(rank);
  return std::exchange(newly_ended_, {});
}

void Network::meet(const std::vector<Arrival>& sides) {
  if (sides.size() > 1 && sides[0].rank != sides[1].rank) ++meetings_;
  if (const Message* message = message_of(calls_[sides[0].index])) {
    const Arrival send = sides[message->is_send ? 0 : 1];
    const Arrival receive = sides[message->is_send ? 1 : 0];
    deliver(receive.index, {send.rank, {open_.at(send.index).parcels.at(0).elements}});
    return deliver(send.index, {receive.rank, {}});
  }
  const Groups& group = calls_.groups_of(sides[0].index);
  std::vector<int> indices(group.size);
  for (const auto [rank, index] : sides) indices[group.index_of(rank)] = index;
  std::vector<Tensors> received(group.size);
  std::vector<const Parcel*> parcels(group.size);
  for (size_t lane = 0; lane < open_.at(indices[0]).parcels.size(); ++lane) {
    std::ranges::transform(indices, parcels.begin(), [&](int index) { return &open_.at(index).parcels.at(lane); });
    const Tensors outputs = deliver_parcels(machine_, group, parcels);
    for (int place = 0; place < group.size; ++place) received[place].push_back(outputs[place]);
  }
  for (int place = 0; place < group.size; ++place) deliver(indices[place], {-1, std::move(received[place])});
}

void Network::deliver(int index, Delivery delivery) {
  const CallId id = open_.extract(index).mapped().id;
  deliveries_.emplace(id, std::move(delivery));
  newly_ended_.push_back(id);
}

Network::Delivery Network::collect(CallId id, StepLabel wait) {
  if (!has_ended(id)) refuse("call {} of rank {} has not ended", id.second, id.first);
  histories_[id.first].push_back({id.second, std::move(wait)});
  return std::move(deliveries_.extract(id).mapped());
}

void Network::leave_waiting(CallId id, StepLabel wait) {
  if (posted_.contains(id)) histories_[id.first].push_back({id.second, std::move(wait)});
}

/// Each rank's first event comes before any rank's second, and so on.
void Network::replay(PostedCode& code) const {
  std::map<CallId, int> indices;
  const auto blocks = [&](int rank, size_t position) {
    const std::vector<Event>& history = histories_[rank];
    if (position + 1 >= history.size() || history[position].wait) return false;
    const Event& next = history[position + 1];
    const PostedCall& call = posted_.at({rank, history[position].number});
    return next.number == history[position].number && next.wait->where == call.label.where;
  };
  const size_t longest = std::ranges::max_element(histories_, {}, &std::vector<Event>::size)->size();
  for (size_t position = 0; position < longest; ++position) {
    for (int rank = 0; rank < ranks_; ++rank) {
      if (position >= histories_[rank].size()) continue;
      const Event& event = histories_[rank][position];
      const CallId id{rank, event.number};
      if (!event.wait) {
        indices[id] = code.post(rank, posted_.at(id), blocks(rank, position));
      } else if (!blocks(rank, position - 1)) {
        code.wait(rank, indices.at(id), *event.wait);
      }
    }
  }
}

ScenarioResult Network::judge(const std::vector<bool>& is_cut_short, bool pictures) const {
  if (std::ssize(is_cut_short) != ranks_) refuse("expected a flag for each of {} ranks", ranks_);
  PostedCode replayed(ranks_, transport_, groups_);
  replay(replayed);
  const OrderFindings findings = check_posted_order(replayed.code(), replayed.steps(), transport_, is_cut_short);
  ScenarioResult result{.warnings = findings.warnings, .traffic = traffic_of(replayed.code(), {})};
  if (findings.failure) result.failures.push_back(*findings.failure);
  if (pictures) result.timeline = draw_timeline(replayed.code(), replayed.steps(), findings);
  return result;
}

}  // namespace shardsim::internal
