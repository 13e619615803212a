#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sim/input/json/node.hpp"

// "repeat" writes a layer once: within it, `{i}` in a name stands for 0, 1, 2, ...
namespace shardsim::internal {

inline constexpr int64_t most_steps = 1'000'000;

/// A step or a tensor, for one value of `{i}`.
struct Occurrence {
  Node node;
  std::optional<int> index;
  /// A tensor's.
  std::string name;
};

std::string with_index(std::string name, std::optional<int> index);

std::vector<Occurrence> unrolled_steps(const Node& steps);
std::vector<Occurrence> unrolled_tensors(const Node& tensors);

}  // namespace shardsim::internal
