#pragma once

namespace shardsim::internal::cli {

/// The top-level CMakeLists.txt reads the project's version from this line.
inline constexpr const char* version = "0.1.0";

}  // namespace shardsim::internal::cli
