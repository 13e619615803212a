#include "sim/judges/call_counts.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace shardsim::internal {

std::string describe_calls(const CallCounts& counts) {
  std::vector<std::string> parts;
  for (const auto& [name, count] : counts) parts.push_back(fmt::format("{} {}", count, name));
  return parts.empty() ? "no collective" : fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace shardsim::internal
