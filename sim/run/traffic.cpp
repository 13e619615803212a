#include "sim/run/traffic.hpp"

#include <cmath>

namespace shardsim::internal {
namespace {

using TrafficKey = std::pair<std::string, std::string>;

/// The slowest of the group's dimensions sets the pace.
std::optional<double> seconds_for(const Groups& groups, double bytes, const Links& links) {
  double seconds = 0;
  for (const int dim : groups.dims) {
    const auto link = links.find(groups.mesh.names()[dim]);
    if (link == links.end()) return std::nullopt;
    seconds = std::max(seconds, link->second.latency_seconds + bytes / link->second.bytes_per_second);
  }
  return seconds;
}

std::vector<Traffic> values_of(const std::map<TrafficKey, Traffic>& by_key) {
  std::vector<Traffic> traffic;
  traffic.reserve(by_key.size());
  for (const auto& entry : by_key) traffic.push_back(entry.second);
  return traffic;
}

}  // namespace

Links read_links(const Node& scenario, const Meshes& meshes) {
  Links links;
  if (!scenario.find("links")) return links;
  for (const auto& [name, node] : scenario.at("links").members()) {
    meshes.dims_named({name}, meshes.root(node), node);
    node.allow_keys({"latency", "bandwidth"});
    const Link link{node.at("latency").as_scalar().real(), node.at("bandwidth").as_scalar().real()};
    if (!std::isfinite(link.latency_seconds) || link.latency_seconds < 0 || !(link.bytes_per_second >= 1)) {
      node.fail("expected a latency of 0 or more seconds, and a bandwidth of 1 or more bytes a second");
    }
    links[name] = link;
  }
  return links;
}

std::vector<Traffic> traffic_on(const Code& code, int rank, const Links& links) {
  std::map<TrafficKey, Traffic> totals;
  const auto add = [&](const std::string& kind, const Groups& groups, double bytes) {
    Traffic& total = totals.try_emplace({kind, groups.name()}, Traffic{kind, groups.name()}).first->second;
    ++total.calls;
    total.bytes += bytes;
    if (const auto seconds = seconds_for(groups, bytes, links))
      total.estimated_seconds = total.estimated_seconds.value_or(0) + *seconds;
  };
  for (const Instruction& instruction : code.instructions) {
    if (!instruction.ranks->has(rank)) continue;
    if (const Collective* collective = instruction.collective(); collective != nullptr && collective->communicates()) {
      add(std::string(name_of(collective->kind)), *collective->groups, collective->bytes);
    } else if (const auto* post = instruction.as<Post>()) {
      const Message& message = *post->message;
      add(message.is_send ? "send" : "recv", *message.groups,
          static_cast<double>(product(message.shapes->on(rank)) * size_of(message.dtype)));
    }
  }
  return values_of(totals);
}

const Partition* cohorts_of(const Code& code) {
  World& world = code.world;
  const Partition* cohorts = world.everyone();
  for (const Instruction& instruction : code.instructions) {
    cohorts = world.overlap(cohorts, world.overlay(instruction.ranks, world.everyone()));
    if (const auto* post = instruction.as<Post>()) {
      cohorts = world.overlap(cohorts, world.overlay(post->message->shapes->classes, world.everyone()));
    }
  }
  return cohorts;
}

std::vector<Traffic> traffic_of(const Code& code, const Links& links) {
  std::map<TrafficKey, Traffic> most;
  for (const int rank : cohorts_of(code)->first_rank) {
    for (const Traffic& own : traffic_on(code, rank, links)) {
      Traffic& known = most[{own.collective, own.mesh_dim}];
      if (std::pair(own.bytes, own.calls) > std::pair(known.bytes, known.calls)) known = own;
    }
  }
  return values_of(most);
}

}  // namespace shardsim::internal
