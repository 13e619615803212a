#pragma once

#include <cstdint>
#include <string>

namespace shardsim::internal {

struct RandomProgram {
  /// A scenario.
  std::string json;
  /// Where its first failure must be; empty for a right program.
  std::string fails_at;
  /// The kind of code that the fault is in.
  std::string fault;
};

/// A program on a random mesh, with ops, redistributions, per-rank code and a backward. It is right, but for one fault
/// if it has one.
RandomProgram random_program(uint64_t seed, bool has_fault = false);

}  // namespace shardsim::internal
