#pragma once

#include <cstdint>

namespace shardsim::internal {

/// The library whose rules say which orders of calls can end.
enum class Transport : uint8_t { Nccl, Gloo };

}  // namespace shardsim::internal
