#include "sim/input/permutation.hpp"

#include "core/lower/rank_collective.hpp"

namespace shardsim::internal {

std::vector<int> read_permutation(const Node& step, int size) {
  const std::optional<Node> shift = step.find("shift");
  if (shift.has_value() == step.find("pairs").has_value()) step.fail(R"(needs either "shift" or "pairs")");
  if (shift) return ring_sources(size, shift->as_integer());
  std::vector<int> sources(size, -1);
  std::vector<bool> sends(size);
  const Node pairs = step.at("pairs");
  const std::vector<Node> items = pairs.items();
  const bool is_lone_pair = !items.empty() && items[0].is_number();
  for (const Node& pair : is_lone_pair ? std::vector{pairs} : items) {
    const std::vector<Node> ends = pair.items();
    if (ends.size() != 2) pair.fail("a pair is [source, destination]");
    const auto source = static_cast<int>(ends[0].as_integer(0, size - 1));
    int& known = sources[ends[1].as_integer(0, size - 1)];
    if (known >= 0 || sends[source]) pair.fail("each place may send once, and receive once");
    known = source;
    sends[source] = true;
  }
  return sources;
}

}  // namespace shardsim::internal
