#include "sim/program/traffic.hpp"

#include <map>

namespace shardsim::internal {

std::vector<Traffic> traffic_of(const Code& code) {
  struct Share {
    Ranks ranks;
    int64_t calls;
    double bytes;
  };
  std::map<std::pair<std::string, std::string>, std::vector<Share>> shares;
  const auto add = [&](std::string_view kind, const Groups& groups, Ranks ranks, double bytes) {
    std::vector<Share>& known = shares[{std::string(kind), groups.name()}];
    auto share = std::ranges::find(known, ranks, &Share::ranks);
    if (share == known.end()) share = known.insert(share, {ranks, 0, 0});
    ++share->calls;
    share->bytes += bytes;
  };
  for (const Instruction& instruction : code.instructions) {
    if (const Collective* collective = instruction.collective(); collective != nullptr && collective->communicates()) {
      add(name_of(collective->kind), *collective->groups, instruction.ranks, collective->bytes);
    } else if (const auto* post = instruction.as<Post>()) {
      const Message& message = *post->message;
      const int64_t elements = product(std::ranges::max(message.shapes->shapes, {}, product));
      add(message.is_send ? "send" : "recv", *message.groups, instruction.ranks,
          static_cast<double>(elements * size_of(message.dtype)));
    }
  }

  std::vector<Traffic> traffic;
  for (const auto& [key, parts] : shares) {
    const Partition* classes = code.world.everyone();
    for (const Share& share : parts)
      classes = code.world.join(classes, code.world.overlay(share.ranks, code.world.everyone()));
    Traffic most{key.first, key.second};
    for (const int rank : classes->first_rank) {
      Traffic own{key.first, key.second};
      for (const Share& share : parts) {
        own.calls += share.ranks->has(rank) ? share.calls : 0;
        own.bytes += share.ranks->has(rank) ? share.bytes : 0;
      }
      if (std::pair(own.bytes, own.calls) > std::pair(most.bytes, most.calls)) most = own;
    }
    traffic.push_back(most);
  }
  return traffic;
}

}  // namespace shardsim::internal
