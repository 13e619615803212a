#pragma once

#include <cstdint>
#include <string>

namespace shardsim::internal {

enum class PlantedFault : uint8_t { None, WrongRule, DroppedAllReduce, DoubledAllReduce, WrongGradPlacements };

struct RandomProgram {
  /// A scenario.
  std::string json;
  /// Where its first failure must be; empty for a right program.
  std::string fails_at;
};

/// A program on a random mesh, with ops, redistributions, per-rank code and a backward. It is right but for `fault`.
RandomProgram random_program(uint64_t seed, PlantedFault fault = PlantedFault::None);

}  // namespace shardsim::internal
