#pragma once

#include <string_view>

namespace shardsim::internal {

/// The bytes in "8G", "512MiB" or "1.5gb", where a unit is a power of 1024. Refuses anything else.
double parse_memory(std::string_view text);

/// Three quarters of the machine's memory, or of its container's.
double default_memory();

}  // namespace shardsim::internal
