#include "sim/judges/usage.hpp"

#include <numeric>

#include "core/exec/cohorts.hpp"

namespace shardsim::internal {
namespace {

/// By collective, and then mesh dimension.
using TrafficTotals = std::map<std::pair<std::string_view, std::string_view>, Traffic>;
using Instructions = std::vector<const Instruction*>;

/// The slowest of the group's dimensions sets the pace.
std::optional<double> seconds_for(const Groups& groups, double bytes, const Links& links) {
  if (!groups.axes) return std::nullopt;
  double seconds = 0;
  for (const int dim : groups.axes->dims) {
    const auto link = links.find(groups.axes->mesh.names()[dim]);
    if (link == links.end()) return std::nullopt;
    seconds = std::max(seconds, link->second.latency_seconds + bytes / link->second.bytes_per_second);
  }
  return seconds;
}

std::vector<Traffic> listed(const TrafficTotals& totals) {
  std::vector<Traffic> traffic;
  traffic.reserve(totals.size());
  for (const auto& entry : totals) traffic.push_back(entry.second);
  return traffic;
}

bool has_traffic(const Instruction& instruction) {
  const Collective* collective = instruction.collective();
  return collective != nullptr ? collective->communicates() : instruction.as<Post>() != nullptr;
}

TrafficTotals traffic_on(int rank, const Instructions& instructions, const Links& links) {
  TrafficTotals totals;
  const auto add = [&](std::string_view kind, const Groups& groups, double bytes) {
    Traffic& total = totals[{kind, groups.name}];
    if (total.calls++ == 0) total = {std::string(kind), groups.name, 1};
    total.bytes += bytes;
    if (const auto seconds = seconds_for(groups, bytes, links))
      total.estimated_seconds = total.estimated_seconds.value_or(0) + *seconds;
  };
  for (const Instruction* instruction : instructions) {
    if (!has_traffic(*instruction)) continue;
    if (const Collective* collective = instruction->collective()) {
      add(name_of(collective->kind), *collective->groups, collective->bytes);
      continue;
    }
    const Message& message = *instruction->as<Post>()->message;
    add(message.is_send ? "send" : "recv", *message.groups,
        static_cast<double>(product(message.shapes->on(rank)) * size_of(message.dtype)));
  }
  return totals;
}

/// What tells apart the ranks that run other instructions, or send other amounts.
std::vector<const Partition*> distinctions_in(const Instructions& instructions) {
  std::vector<const Partition*> distinctions;
  for (const Instruction* instruction : instructions) {
    distinctions.push_back(instruction->ranks);
    if (const auto* post = instruction->as<Post>()) distinctions.push_back(post->message->shapes->classes);
  }
  return distinctions;
}

template <class Items, class RanksOf>
std::vector<Items> by_cohort(const Items& items, Cohorts& cohorts, const RanksOf& ranks_of) {
  std::vector<Items> dealt(cohorts.count());
  for (const auto& item : items) {
    for (const int cohort : cohorts.within(std::invoke(ranks_of, item))) dealt[cohort].push_back(item);
  }
  return dealt;
}

}  // namespace

std::vector<Traffic> traffic_of(const Code& code, const Links& links) {
  Instructions calls;
  for (const Instruction& instruction : code.instructions) {
    if (has_traffic(instruction)) calls.push_back(&instruction);
  }
  Cohorts cohorts(code.world, distinctions_in(calls));
  const std::vector<Instructions> own_calls = by_cohort(calls, cohorts, &Instruction::ranks);
  TrafficTotals most;
  for (int cohort = 0; cohort < cohorts.count(); ++cohort) {
    for (const auto& [key, own] : traffic_on(cohorts.partition().first_rank[cohort], own_calls[cohort], links)) {
      Traffic& known = most[key];
      if (std::pair(own.bytes, own.calls) > std::pair(known.bytes, known.calls)) known = own;
    }
  }
  return listed(most);
}

std::vector<RankMemory> memory_by_rank(const Code& code, const Locals& kept, const Locals& parameters,
                                       const Roles& roles, const Links& links) {
  Instructions work;
  for (const Instruction& instruction : code.instructions) {
    // A rank would hold a stored tensor from the start, however late the simulator reads it.
    const Kernel::Load* load = instruction.load();
    if (instruction.as<Observe>() == nullptr && (load == nullptr || !load->is_deferred)) work.push_back(&instruction);
  }
  std::vector<const Partition*> distinctions = distinctions_in(work);
  const auto distinguish = [&](const Locals& values) {
    for (const Local& value : values) distinctions.insert(distinctions.end(), {value->ranks, value->shapes->classes});
  };
  for (const Instruction& instruction : code.instructions) distinguish(instruction.outputs);
  distinguish(kept);
  distinguish(parameters);
  Cohorts cohorts(code.world, distinctions);
  const std::vector<Instructions> own_work = by_cohort(work, cohorts, &Instruction::ranks);
  const std::vector<Locals> own_kept = by_cohort(kept, cohorts, &Register::ranks);

  std::vector<RankMemory> memory;
  DataUses uses;
  for (std::vector<int>& ranks : cohorts.members()) {
    const size_t cohort = memory.size();
    const int rank = ranks[0];
    const auto bytes_of = [&](const Register& value) {
      return value.ranks->has(rank) ? static_cast<double>(product(value.shape_on(rank)) * size_of(value.dtype)) : 0;
    };
    const BytesByUse at_peak = memory_at_peak(rank, own_work[cohort], own_kept[cohort], roles, uses);
    RankMemory& own =
        memory.emplace_back(RankMemory{std::move(ranks), std::accumulate(at_peak.begin(), at_peak.end(), 0.0), 0,
                                       listed(traffic_on(rank, own_work[cohort], links)), at_peak});
    for (const Local& parameter : parameters) own.parameter_bytes += bytes_of(*parameter);
  }
  std::ranges::stable_sort(memory, std::greater(), &RankMemory::peak_bytes);
  return memory;
}

}  // namespace shardsim::internal
