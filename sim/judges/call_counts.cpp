#include "sim/judges/call_counts.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <climits>

namespace shardsim::internal {

CallCounts read_call_counts(const Node& node) {
  node.allow_keys({"all_gather", "all_reduce", "reduce_scatter", "all_to_all", "broadcast", "barrier", "permute_ranks",
                   "exchange", "send", "recv"});
  CallCounts counts;
  for (const auto& [name, value] : node.members()) {
    if (const int64_t count = value.as_integer(0, INT_MAX); count > 0) counts[name] = static_cast<int>(count);
  }
  return counts;
}

std::string describe_calls(const CallCounts& counts) {
  std::vector<std::string> parts;
  for (const auto& [name, count] : counts) parts.push_back(fmt::format("{} {}", count, name));
  return parts.empty() ? "no collective" : fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace shardsim::internal
