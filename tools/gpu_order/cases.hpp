#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shardsim::internal::gpu_order {

struct Transmission {
  enum class Kind : uint8_t { Send, Receive, AllReduce };

  Kind kind;
  /// The rank at the other end of a message.
  int peer = -1;
};

/// What a rank does next. With no parts, it waits for all that it has posted; with several, they are a batch.
struct RankCall {
  std::vector<Transmission> parts;
  /// Every group has all the ranks.
  int group = 0;
  bool blocks = false;
};

struct OrderCase {
  std::string name;
  std::vector<std::vector<RankCall>> calls_by_rank;

  int ranks() const { return static_cast<int>(calls_by_rank.size()); }
  int groups() const;
};

std::vector<OrderCase> order_cases();

/// What the order check says of it, by NCCL's rules.
bool is_called_deadlock(const OrderCase& order);

}  // namespace shardsim::internal::gpu_order
