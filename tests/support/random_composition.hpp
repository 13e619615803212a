#pragma once

#include <cstdint>
#include <string>

namespace shardsim::internal {

/// A scenario with one op, "f", of a few random steps, and one entry of "rules" for it with no claims. It has hostile
/// constants, integers and bools, ranges, and sizes that broadcast, and runs at some size.
std::string random_composition(uint64_t seed);

}  // namespace shardsim::internal
