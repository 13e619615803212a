#pragma once

#include <cstddef>
#include <memory>

namespace shardsim::internal::host {

/// A small buffer shares one allocation with its count, and a large one is reused. Safe on any thread.
std::shared_ptr<std::byte> allocate(size_t bytes);

}  // namespace shardsim::internal::host
