#include "sim/judges/order/timeline.hpp"

#include <fmt/format.h>

#include <array>
#include <map>
#include <set>

#include "sim/judges/order/stops.hpp"

namespace shardsim::internal {
namespace {

/// Up to this many ranks, each has a lane of its own.
constexpr int most_single_lanes = 16;
constexpr size_t most_lanes = 256;
constexpr size_t most_calls = 200'000;

class TimelineMaker {
 public:
  TimelineMaker(const Code& code, const std::vector<StepLabel>& steps, const OrderFindings& findings)
      : calls_(code, steps, 0), stops_(explain_stops(calls_, findings)) {}

  Timeline make() && {
    std::vector<std::vector<int>> lanes = ranks_by_lane();
    if (lanes.size() > most_lanes) {
      std::ranges::stable_sort(lanes, std::greater(), [&](const auto& ranks) { return stops_[ranks[0]].cause; });
      timeline_.lanes_left_out = static_cast<int>(lanes.size() - most_lanes);
      lanes.resize(most_lanes);
      std::ranges::sort(lanes);
    }
    for (std::vector<int>& ranks : lanes) add_lane(std::move(ranks), static_cast<int>(most_calls / lanes.size()));
    if (timeline_.calls.empty()) return {};
    return std::move(timeline_);
  }

 private:
  std::vector<std::vector<int>> ranks_by_lane() const {
    const int ranks = static_cast<int>(stops_.size());
    std::map<std::tuple<int, int, Stop::Cause, std::string>, size_t> numbers;
    std::vector<std::vector<int>> lanes;
    for (int rank = 0; rank < ranks; ++rank) {
      const Stop& stop = stops_[rank];
      // Ranks at one instruction may yet disagree, in their shapes.
      std::string call = stop.cause == Stop::Cause::Mismatch ? calls_.describe(stop.index, rank) : "";
      const int kin = ranks <= most_single_lanes ? rank : calls_.classes().class_of[rank];
      const auto [entry, is_new] = numbers.try_emplace({kin, stop.index, stop.cause, std::move(call)}, lanes.size());
      if (is_new) lanes.emplace_back();
      lanes[entry->second].push_back(rank);
    }
    return lanes;
  }

  /// A blocking send or receive is two instructions, but one call.
  bool ends_blocking_call(int index, int previous) const {
    const auto* wait = calls_[index].as<Wait>();
    return wait != nullptr && wait->message->post == previous && calls_[previous].step == calls_[index].step;
  }

  void add_lane(std::vector<int> ranks, int room) {
    constexpr std::array<std::string_view, 4> marks{"", "waits", "cycle", "mismatch"};
    const int rank = ranks[0];
    const Stop& stop = stops_[rank];
    Timeline::Lane lane{.ranks = std::move(ranks),
                        .mark = std::string(marks[static_cast<size_t>(stop.cause)]),
                        .awaited = stop.awaited};
    std::vector<int> indices;
    for (const int index : calls_.of_rank(rank)) {
      if (!indices.empty() && ends_blocking_call(index, indices.back())) {
        blocking_posts_.insert(indices.back());
      } else {
        indices.push_back(index);
      }
      if (index == stop.index) lane.marked_call = static_cast<int>(indices.size()) - 1;
    }
    lane.count = static_cast<int>(indices.size());
    lane.first = std::clamp(lane.marked_call - room / 2, 0, std::max(0, lane.count - room));
    for (int number = lane.first; number < std::min(lane.count, lane.first + room); ++number) {
      lane.calls.push_back(call_number(indices[number], lane.ranks));
    }
    timeline_.lanes.push_back(std::move(lane));
  }

  int call_number(int index, const std::vector<int>& ranks) {
    const int rank = ranks[0];
    const std::string description = fmt::format("{} ({})", calls_.describe(index, rank), calls_.locate(index));
    const auto [entry, is_new] = numbers_.try_emplace({index, description}, static_cast<int>(timeline_.calls.size()));
    if (!is_new) return entry->second;
    Timeline::Call& call = timeline_.calls.emplace_back(Timeline::Call{.description = description});
    if (const Message* message = message_of(calls_[index])) {
      call.kind = fmt::format("{}{}", blocking_posts_.contains(index) ? "" : "i", message->is_send ? "send" : "recv");
      if (calls_[index].as<Wait>() != nullptr) call.kind = "wait";
      call.with = ranks.size() > 1 ? message->groups->name
                                   : fmt::format("{} {}", message->is_send ? "to" : "from", message->peer[rank]);
      call.subject = message->name;
    } else {
      const Collective& collective = *calls_[calls_.posted_by(index)].collective();
      call.kind = calls_[index].as<Await>() != nullptr ? "wait" : name_of(collective.kind);
      call.with = collective.groups->name;
      if (!collective.names.empty()) call.subject = collective.names[0];
    }
    return entry->second;
  }

  Calls calls_;
  std::vector<Stop> stops_;
  Timeline timeline_;
  std::set<int> blocking_posts_;
  std::map<std::pair<int, std::string>, int> numbers_;
};

}  // namespace

Timeline draw_timeline(const Code& code, const std::vector<StepLabel>& steps, bool complete,
                       std::optional<Transport> transport) {
  return draw_timeline(code, steps, check_order(code, steps, complete, transport));
}

Timeline draw_timeline(const Code& code, const std::vector<StepLabel>& steps, const OrderFindings& findings) {
  return TimelineMaker(code, steps, findings).make();
}

}  // namespace shardsim::internal
