#include "sim/input/repeat.hpp"

#include <set>

#include "core/base/text.hpp"

namespace shardsim::internal {
namespace {

constexpr std::string_view marker = "{i}";

int read_count(const Node& repeat, size_t so_far, size_t each) {
  const int64_t count = repeat.as_integer(1, most_steps);
  if (so_far + count * each > most_steps) repeat.fail(fmt::format("past the limit of {} steps or tensors", most_steps));
  return static_cast<int>(count);
}

}  // namespace

std::string with_index(std::string name, std::optional<int> index) {
  for (size_t at = index ? name.find(marker) : std::string::npos; at != std::string::npos; at = name.find(marker)) {
    name.replace(at, marker.size(), std::to_string(*index));
  }
  return name;
}

std::vector<Occurrence> unrolled_steps(const Node& steps) {
  std::vector<Occurrence> unrolled;
  for (const Node& step : steps.items()) {
    if (!step.is_object() || !step.find("repeat")) {
      unrolled.push_back({step});
      continue;
    }
    step.allow_keys({"repeat", "steps", "description"});
    const std::vector<Node> body = step.at("steps").items();
    if (body.empty()) step.at("steps").fail("there is nothing to repeat");
    for (const Node& inner : body) {
      if (inner.is_object() && inner.find("repeat")) inner.at("repeat").fail("a repeat cannot hold another");
    }
    const int count = read_count(step.at("repeat"), unrolled.size(), body.size());
    for (int index = 0; index < count; ++index) {
      for (const Node& inner : body) unrolled.push_back({inner, index});
    }
  }
  return unrolled;
}

std::vector<Occurrence> unrolled_tensors(const Node& tensors) {
  std::vector<Occurrence> unrolled;
  std::set<std::string> names;
  const auto add = [&](const Node& entry, const std::string& name) {
    if (!names.insert(name).second) entry.fail(fmt::format("the tensor {} is defined twice", in_quotes(name)));
    unrolled.push_back({entry, std::nullopt, name});
  };
  for (const auto& [name, entry] : tensors.members()) {
    const std::optional<Node> repeat = entry.is_object() ? entry.find("repeat") : std::nullopt;
    if (!repeat) {
      add(entry, name);
      continue;
    }
    if (name.find(marker) == std::string::npos) repeat->fail("a repeated tensor needs {i} in its name");
    const int count = read_count(*repeat, unrolled.size(), 1);
    for (int index = 0; index < count; ++index) add(entry, with_index(name, index));
  }
  return unrolled;
}

}  // namespace shardsim::internal
