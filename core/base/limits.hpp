#pragma once

#include <cstdint>

/// Input past these is refused before anything is allocated. docs/format.md lists them.
namespace shardsim::internal::limits {

inline constexpr int tensor_dims = 10;
inline constexpr int mesh_dims = 8;
inline constexpr int ranks = 1 << 20;
inline constexpr int op_nesting = 32;
/// Low enough that a byte count, multiplied by a small factor, still fits in 64 bits.
inline constexpr int64_t elements = int64_t{1} << 52;

}  // namespace shardsim::internal::limits
